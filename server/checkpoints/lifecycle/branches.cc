#include "server/checkpoints/lifecycle/branches.h"

#include <set>

#include "server/catalog/tables/history.h"

namespace tensorkeep::server {
namespace {

// Tells whether a sequence number lies on the path to a target. Queries must come in descending
// order.
class Ancestry {
 public:
  Ancestry(std::vector<BranchRow> newest_first, uint64_t target)
      : branches_(std::move(newest_first)), top_(target) {}

  bool Includes(uint64_t sequence) {
    // Below a branch, the path goes on at its base.
    for (; next_ < branches_.size() && sequence <= branches_[next_].after_sequence; ++next_) {
      if (branches_[next_].after_sequence < top_) top_ = branches_[next_].base_sequence;
    }
    return sequence <= top_;
  }

 private:
  const std::vector<BranchRow> branches_;
  size_t next_ = 0;
  uint64_t top_;
};

}  // namespace

uint64_t GoBackTo(Transaction& tx, const CheckpointRow& target, uint64_t after_sequence) {
  const Name run = RunOf(target);
  Ancestry ancestry(ListBranches(tx, run), target.sequence);
  // If the target is not superseded, the rows before it are already marked correctly.
  std::vector<CheckpointRow> rows = ListAfter(tx, run, target.superseded ? 0 : target.sequence);
  std::set<uint64_t> steps_taken;
  uint64_t superseded_count = 0;
  for (size_t i = rows.size(); i-- > 0;) {
    CheckpointRow& row = rows[i];
    // Update trashed checkpoints too, so that an undeletion cannot undo a rollback.
    const bool committed = row.state == CheckpointState::kCommitted;
    if (!committed && row.state != CheckpointState::kTrashed) continue;
    const bool on_path =
        ancestry.Includes(row.sequence) && (!committed || steps_taken.insert(row.step).second);
    if (row.superseded != on_path) continue;
    row.superseded = !on_path;
    UpdateCheckpoint(tx, row, &CheckpointRow::superseded);
    superseded_count += committed && !on_path ? 1 : 0;
  }
  if (target.superseded || after_sequence > target.sequence)
    PutBranch(tx, run, {after_sequence, target.sequence});
  return superseded_count;
}

}  // namespace tensorkeep::server
