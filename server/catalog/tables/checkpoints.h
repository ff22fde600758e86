// One row for each save, from Begin until a while after it has ended.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/manifest/name.h"
#include "server/catalog/transaction.h"
#include "tensorkeep/v1/checkpoint.pb.h"

namespace tensorkeep::server {

// kUploading -> kCommitted <-> kTrashed, and from any of these to kEnded -> kReleased.
enum class CheckpointState : uint8_t {
  kUploading = 1,
  kCommitted = 2,
  // Aborted, or removed for good. It has no name any more, but still holds its objects.
  kEnded = 3,
  // Holds no objects. The row stays for a while to answer retried calls.
  kReleased = 4,
  // Removed, but intact and restorable while it is in the trash.
  kTrashed = 5,
};

struct CheckpointRow {
  // Set by Begin.
  std::string id;
  std::string project;
  std::string run;
  uint64_t step = 0;
  uint64_t sequence = 0;  // The order in which the run's saves began.
  std::string begin_key;
  std::string tag;  // The tag that the checkpoint gets when it commits.
  bool overwrite = false;
  bool compress = false;
  // The id of the checkpoint that the upload takes deltas from. Empty if it stores none.
  std::string delta_base;
  bool lossy = false;
  bool has_tensors = false;
  uint64_t manifest_size = 0;
  Hash manifest_checksum;
  uint64_t segment_count = 0;
  uint64_t blob_count = 0;
  uint64_t logical_bytes = 0;
  int64_t began_ms = 0;
  std::string job;  // Empty unless a job saved it.
  bool conditional = false;
  // Equal for requests that may resume one another's uploads. Empty if none may resume this one.
  std::string resume_key;
  // The fields of v1::Origin, except for its notes.
  std::string host;
  std::string user;
  uint32_t world_size = 0;
  std::string parent;
  std::string parent_id;

  CheckpointState state = CheckpointState::kUploading;
  std::optional<Hash> manifest_object;
  std::optional<Hash> commit_object;
  // In an upload, these two still count its segments as reserved; see SegmentRow::pending_bytes.
  uint64_t reserved_bytes = 0;
  uint64_t stored_bytes = 0;
  int64_t lease_until_ms = 0;
  int64_t heard_ms = 0;  // When the upload's writer was last heard from.
  std::optional<int64_t> committed_ms;
  // Its place in the order in which the run's checkpoints were published, or 0 if it never was.
  // This is the time in milliseconds, raised to exceed the run's last. So it goes on rising after
  // the run is emptied, or the store is restored from a backup. If the time is not known, it is
  // `sequence`.
  uint64_t position = 0;
  // How many checkpoints the run had published with this one, or 0 if that is not known.
  uint64_t commit_number = 0;
  Hash digest;
  // See core/format/remainder.h. Absent if it is not known, as for a checkpoint that version 1
  // committed.
  std::optional<Hash> remainder;
  uint64_t nan_count = 0;
  uint64_t inf_count = 0;
  std::string damage;      // Describes any damage that has been found. Empty if none has.
  int64_t checked_ms = 0;  // When it was committed, or when all its bytes were last verified.
  // The name of a tensor that has gained Inf, or "" if none has. Absent until that has been
  // checked.
  std::optional<std::string> new_inf_in;
  bool marked_bad = false;
  bool marked_good = false;
  bool superseded = false;

  // The fingerprint of the run's policies at the commit. Only those policies can remove the
  // checkpoint as routine turnover.
  std::string saved_under;
  // If the job that saved this checkpoint has overwritten it, the step or tag that the job reused.
  std::string overwritten_as;
  bool undeleted = false;
  // Its trainer has dropped it, and it stays only while something protects it.
  bool unwanted = false;
  // It is unwanted, and only a watcher has delayed its removal as routine turnover. This is not
  // journaled: without it, the checkpoint goes to the trash.
  bool rotated = false;
  // Its commit was interrupted and could not be finished, so it went straight to the trash.
  bool unpublished = false;
  // When it last entered or left the trash, by the trash's clock.
  std::optional<int64_t> moved_us;
  int64_t ended_ms = 0;
  std::string end_reason;  // Completes "it was ...".
  v1::Removal::Fate fate = v1::Removal::FATE_UNSPECIFIED;
  // The key of the call that last deleted, rotated or undeleted it, so that a retry of that call
  // can be answered.
  std::string request_key;

  // Whether the checkpoint is committed or in the trash.
  bool is_kept() const {
    return state == CheckpointState::kCommitted || state == CheckpointState::kTrashed;
  }
  bool damaged() const { return !damage.empty(); }
  bool has_new_inf() const { return !marked_good && !new_inf_in.value_or("").empty(); }
  bool has_nan_or_bad_mark() const { return nan_count > 0 || marked_bad; }
  bool healthy() const { return !has_nan_or_bad_mark() && !has_new_inf() && !damaged(); }
  // PROJECT/RUN@STEP.
  std::string name() const;

  static auto Columns() {
    using Row = CheckpointRow;
    return std::tuple(
        TK_COLUMN(id), TK_COLUMN(project), TK_COLUMN(run), TK_COLUMN(step), TK_COLUMN(sequence),
        TK_COLUMN(begin_key), TK_COLUMN(tag), TK_COLUMN(overwrite), TK_COLUMN(compress),
        TK_COLUMN(lossy), TK_COLUMN(has_tensors), TK_COLUMN(manifest_size),
        TK_COLUMN(manifest_checksum), TK_COLUMN(segment_count), TK_COLUMN(blob_count),
        TK_COLUMN(logical_bytes), TK_COLUMN(began_ms), TK_COLUMN(state), TK_COLUMN(manifest_object),
        TK_COLUMN(commit_object), TK_COLUMN(reserved_bytes), TK_COLUMN(stored_bytes),
        TK_COLUMN(lease_until_ms), TK_COLUMN(committed_ms), TK_COLUMN(digest), TK_COLUMN(nan_count),
        TK_COLUMN(inf_count), TK_COLUMN(damage), TK_COLUMN(checked_ms), TK_COLUMN(marked_bad),
        TK_COLUMN(superseded), TK_COLUMN(ended_ms), TK_COLUMN(end_reason),
        Column("delete_key", &Row::request_key), TK_COLUMN(job), TK_COLUMN(host),
        Column("user_name", &Row::user), TK_COLUMN(world_size), TK_COLUMN(parent),
        TK_COLUMN(parent_id), TK_COLUMN(heard_ms), TK_COLUMN(new_inf_in), TK_COLUMN(marked_good),
        TK_COLUMN(saved_under), TK_COLUMN(overwritten_as), TK_COLUMN(undeleted),
        TK_COLUMN(moved_us), TK_COLUMN(fate), TK_COLUMN(conditional), TK_COLUMN(unwanted),
        TK_COLUMN(rotated), TK_COLUMN(unpublished), TK_COLUMN(resume_key), TK_COLUMN(remainder),
        Column("commit_position", &Row::position), TK_COLUMN(commit_number), TK_COLUMN(delta_base));
  }
};

void InsertCheckpoint(Transaction& tx, const CheckpointRow& row);

// Queues the checkpoint's new state for the journal, unless it is an upload or has been released.
void NoteChangeOf(Transaction& tx, const CheckpointRow& row);

// Writes the named fields of the row, as in UpdateCheckpoint(tx, row, &CheckpointRow::damage).
template <typename... Fields>
void UpdateCheckpoint(Transaction& tx, const CheckpointRow& row,
                      Fields CheckpointRow::*... changed) {
  tx.Update("checkpoints", row, &CheckpointRow::id, changed...);
  NoteChangeOf(tx, row);
}

// Sets these two fields if the row is that of an upload, and still has the `heard_ms` of `seen`.
void NoteHeard(Transaction& tx, const CheckpointRow& seen, int64_t heard_ms,
               int64_t lease_until_ms);
// Inserts the row, or writes all of its fields.
void PutCheckpoint(Transaction& tx, const CheckpointRow& row);
// Sets `checked_ms`. The change is not journaled.
void NoteChecked(Transaction& tx, const std::string& id, int64_t checked_ms);
// Clears `saved_under` in the run's checkpoints that other jobs saved conditionally.
void ExemptOtherJobsFromTurnover(Transaction& tx, const Name& run, const std::string& job);
void ForgetReleasedBefore(Transaction& tx, int64_t ended_ms);

// These find a row in any state.
Transaction::Later<CheckpointRow> AskForCheckpoint(Transaction& tx, const std::string& id);
std::optional<CheckpointRow> FindCheckpoint(Transaction& tx, const std::string& id);
std::optional<CheckpointRow> FindByBeginKey(Transaction& tx, const std::string& project,
                                            const std::string& key);
std::optional<CheckpointRow> FindBySequence(Transaction& tx, const Name& run, uint64_t sequence);
std::vector<CheckpointRow> ListInState(Transaction& tx, CheckpointState state);
// Returns the rows with this `request_key` in a run or, if the scope's run is empty, in a project.
// An empty key matches nothing.
std::vector<CheckpointRow> ListWithRequestKey(Transaction& tx, const Name& scope,
                                              const std::string& key);

// The committed checkpoint that a name stands for. A step names a superseded one only while no
// other has taken that step.
std::optional<CheckpointRow> ResolveName(Transaction& tx, const Name& name);

// The newest checkpoint that is not superseded, not marked bad and not known to be damaged.
std::optional<CheckpointRow> FindRestorable(Transaction& tx, const Name& run);
// Returns the newest healthy checkpoint. In this function and the next two, a superseded checkpoint
// is returned only if no other qualifies.
std::optional<CheckpointRow> FindNewestHealthy(Transaction& tx, const Name& run);
// Returns the newest checkpoint that has no NaN, is not damaged and is not marked bad.
std::optional<CheckpointRow> FindNewestWithoutNan(Transaction& tx, const Name& run);
// Returns the newest checkpoint that began before `sequence` and is healthy, ignoring damage.
std::optional<CheckpointRow> FindLastHealthyIfSound(Transaction& tx, const Name& run,
                                                    uint64_t sequence);

// The committed checkpoint before this one in its run, not counting superseded ones.
std::optional<CheckpointRow> FindPrevious(Transaction& tx, const CheckpointRow& row);

// Returns the run's rows in this state, in the order in which their saves began.
std::vector<CheckpointRow> ListRun(Transaction& tx, const Name& run, CheckpointState state);
// Returns the run's rows, in any state, whose saves began after `sequence`.
std::vector<CheckpointRow> ListAfter(Transaction& tx, const Name& run, uint64_t sequence);
std::vector<CheckpointRow> ListUnwanted(Transaction& tx, const Name& run);
// Returns the committed checkpoints at this step, superseded or not.
std::vector<CheckpointRow> ListAtStep(Transaction& tx, const Name& run, uint64_t step);
// Returns up to `limit` committed checkpoints, starting with the one that began last.
std::vector<CheckpointRow> ListNewest(Transaction& tx, const Name& run, uint64_t limit);

// Whether the run has more than `count` committed checkpoints. The cost grows with `count`, not
// with the run.
bool HasMoreThan(Transaction& tx, const Name& run, uint64_t count);

// Returns the ids of the committed checkpoints last checked before that time, the least recently
// checked first.
std::vector<std::string> ListCheckedBefore(Transaction& tx, int64_t checked_ms);

// The ids of committed checkpoints that hold Inf and have no `new_inf_in` yet, in their runs'
// order.
std::vector<std::string> ListUnassessed(Transaction& tx);

// The runs that have a checkpoint in this state, sorted.
std::vector<Name> ListRuns(Transaction& tx, CheckpointState state);

// Returns up to `limit` committed checkpoints of any run, the most recently committed first.
std::vector<CheckpointRow> ListRecentCommits(Transaction& tx, uint64_t limit);

// Returns the row that the run published last, in any state.
std::optional<CheckpointRow> FindLastPublished(Transaction& tx, const Name& run);
// Returns the committed checkpoint that was published first after `position`.
std::optional<CheckpointRow> FindPublishedAfter(Transaction& tx, const Name& run,
                                                uint64_t position);
// Returns the last `limit` rows, in any state, that were published strictly between two positions.
// The last comes first.
std::vector<CheckpointRow> ListPublishedBetween(Transaction& tx, const Name& run, uint64_t after,
                                                uint64_t before, uint64_t limit);

// Returns the highest sequence number that the run's rows, branches or past checkpoints use, or 0.
uint64_t LastSequence(Transaction& tx, const Name& run);
// Returns the highest step among the run's rows that are in this state and not superseded.
std::optional<uint64_t> HighestStep(Transaction& tx, const Name& run, CheckpointState state);

inline Name RunOf(const CheckpointRow& row) { return {row.project, row.run}; }

}  // namespace tensorkeep::server
