// The checkpoints that no cleaning up may take, whatever a policy says.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "server/checkpoints/state/store.h"

namespace tensorkeep::server {

// All that the rules of protection and retention may know of a run.
struct RunSnapshot {
  struct Checkpoint {
    CheckpointRow row;
    bool tagged = false;
    bool being_read = false;
    bool recently_undeleted = false;
    // Only those that a policy ranks by.
    std::map<std::string, double> metrics;
  };

  // Without metrics.
  static RunSnapshot Take(const Store& store, Transaction& tx, const Name& run);

  // The committed ones, the one that began last first.
  std::vector<Checkpoint> checkpoints;
  // Nothing has been committed since the last rollback.
  bool just_rolled_back = false;
  int64_t now_ms = 0;
};

// Where several apply, the first in this list counts.
enum class Protection : uint8_t {
  kNewestHealthy,
  // It would be the newest healthy one, were it not damaged, and may yet be mended.
  kDamagedNewestHealthy,
  // It would be, but for new Inf, which may be harmless.
  kNewestWithoutNan,
  kLatest,
  kTagged,
  // A rollback to the wrong step loses nothing until the run has gone on from there.
  kAwaitingCommit,
  kRecentlyUndeleted,
  kBeingRead,
  kNone,
};

// One for each of the snapshot's checkpoints. A pure function.
std::vector<Protection> FindProtections(const RunSnapshot& run);

// That of one committed checkpoint, as its run now stands.
Protection ProtectionOf(const Store& store, Transaction& tx, const CheckpointRow& row);

// Completes "it is kept because it is ...". Empty for kNone.
std::string_view DescribeProtection(Protection protection);

}  // namespace tensorkeep::server
