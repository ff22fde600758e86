// The checkpoints that automatic removal must keep, whatever a policy says.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "server/checkpoints/state/store.h"

namespace tensorkeep::server {

// The facts about a run from which protection and retention decide. They read nothing else.
struct RunSnapshot {
  struct Checkpoint {
    CheckpointRow row;
    bool tagged = false;
    bool being_read = false;
    bool recently_undeleted = false;
    bool awaited = false;
    // Holds only the metrics that a policy ranks by.
    std::map<std::string, double> metrics;
  };

  // Reads the run from the catalog, and leaves `metrics` empty.
  static RunSnapshot Take(const Store& store, Transaction& tx, const Name& run);

  // The committed checkpoints, starting with the one that began last.
  std::vector<Checkpoint> checkpoints;
  // Nothing has been committed since the last rollback.
  bool just_rolled_back = false;
  int64_t now_ms = 0;
};

// Why a checkpoint is protected. If several reasons apply, the first in this list counts.
enum class Protection : uint8_t {
  kNewestHealthy,
  // It would be the newest healthy one if it were not damaged, and it may yet be repaired.
  kDamagedNewestHealthy,
  // It would be the newest healthy one but for new Inf, which may be harmless.
  kNewestWithoutNan,
  kLatest,
  kTagged,
  // It is superseded, but the run has not committed since. A rollback to the wrong step therefore
  // loses nothing until the next commit.
  kAwaitingCommit,
  kRecentlyUndeleted,
  kBeingRead,
  // A watcher has yet to be given it. This one protection gives way to a save that needs the room.
  kAwaited,
  kNone,
};

// Returns the protection of each of the snapshot's checkpoints, in order. A pure function.
std::vector<Protection> FindProtections(const RunSnapshot& run);

// Returns the current protection of one committed checkpoint.
Protection ProtectionOf(const Store& store, Transaction& tx, const CheckpointRow& row);

// Completes "it is kept because it is ...". Empty for kNone.
std::string_view DescribeProtection(Protection protection);

}  // namespace tensorkeep::server
