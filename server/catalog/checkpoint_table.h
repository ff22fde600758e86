// One row for each save, from Begin until a while after it has ended.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/name.h"
#include "server/catalog/transaction.h"

namespace tensorkeep::server {

// A row only moves down this list, and may skip kCommitted.
enum class CheckpointState : uint8_t {
  kUploading = 1,
  kCommitted = 2,
  // Aborted or deleted. It has no name any more, but still holds its objects.
  kEnded = 3,
  // Holds nothing. The row stays for a while to answer repeated calls.
  kReleased = 4,
};

struct CheckpointRow {
  // Fixed by Begin.
  std::string id;
  std::string project;
  std::string run;
  uint64_t step = 0;
  uint64_t sequence = 0;  // The order in which the run's saves began.
  std::string begin_key;
  std::string tag;  // To be given on commit.
  bool overwrite = false;
  bool compress = false;
  bool lossy = false;
  bool has_tensors = false;
  uint64_t manifest_size = 0;
  Hash manifest_checksum;
  uint64_t segment_count = 0;
  uint64_t blob_count = 0;
  uint64_t logical_bytes = 0;
  int64_t began_ms = 0;

  CheckpointState state = CheckpointState::kUploading;
  std::optional<Hash> manifest_object;
  std::optional<Hash> commit_object;
  uint64_t reserved_bytes = 0;  // Promised, and not yet stored.
  uint64_t stored_bytes = 0;
  int64_t lease_until_ms = 0;
  std::optional<int64_t> committed_ms;
  Hash digest;
  uint64_t nan_count = 0;
  uint64_t inf_count = 0;
  std::string damage;      // Empty unless some has been found.
  int64_t checked_ms = 0;  // When all its bytes were last known to be sound, or found not to be.
  bool marked_bad = false;
  bool superseded = false;
  int64_t ended_ms = 0;
  std::string end_reason;
  std::string delete_key;

  bool damaged() const { return !damage.empty(); }
  bool healthy() const { return nan_count == 0 && !damaged() && !marked_bad; }
  // PROJECT/RUN@STEP.
  std::string name() const;

  auto Columns() {
    return std::tie(id, project, run, step, sequence, begin_key, tag, overwrite, compress, lossy,
                    has_tensors, manifest_size, manifest_checksum, segment_count, blob_count,
                    logical_bytes, began_ms, state, manifest_object, commit_object, reserved_bytes,
                    stored_bytes, lease_until_ms, committed_ms, digest, nan_count, inf_count,
                    damage, checked_ms, marked_bad, superseded, ended_ms, end_reason, delete_key);
  }
};

void InsertCheckpoint(Transaction& tx, const CheckpointRow& row);
// Writes the fields that Begin does not fix.
void UpdateCheckpoint(Transaction& tx, const CheckpointRow& row);
void ForgetReleasedBefore(Transaction& tx, int64_t ended_ms);

// In any state.
std::optional<CheckpointRow> FindCheckpoint(Transaction& tx, const std::string& id);
std::optional<CheckpointRow> FindByBeginKey(Transaction& tx, const std::string& project,
                                            const std::string& key);
std::vector<CheckpointRow> ListInState(Transaction& tx, CheckpointState state);
std::vector<CheckpointRow> ListDeletedWithKey(Transaction& tx, const Name& run,
                                              const std::string& key);

// The committed checkpoint that a name stands for. A step names a superseded one only while no
// other has taken that step.
std::optional<CheckpointRow> ResolveName(Transaction& tx, const Name& name);

// The committed checkpoint before this one in its run, not counting superseded ones.
std::optional<CheckpointRow> FindPrevious(Transaction& tx, const CheckpointRow& row);

// In the order in which their saves began.
std::vector<CheckpointRow> ListRun(Transaction& tx, const Name& run, CheckpointState state);
// Committed ones, the one that began last first.
std::vector<CheckpointRow> ListNewest(Transaction& tx, const Name& run, uint64_t limit);

// Whether the run has more committed checkpoints than `count`. Takes time for no more than those.
bool HasMoreThan(Transaction& tx, const Name& run, uint64_t count);

// The ids of committed checkpoints, the longest unchecked first.
std::vector<std::string> ListCheckedBefore(Transaction& tx, int64_t checked_ms);

// The runs that have a committed checkpoint, sorted.
std::vector<Name> ListRuns(Transaction& tx);

// The newest commits first.
std::vector<CheckpointRow> ListRecentCommits(Transaction& tx, uint64_t limit);

uint64_t LastSequence(Transaction& tx, const Name& run);
// Among uploads and checkpoints that are not superseded; 0 if there are none.
uint64_t HighestStep(Transaction& tx, const Name& run);

inline Name RunOf(const CheckpointRow& row) { return {row.project, row.run}; }

}  // namespace tensorkeep::server
