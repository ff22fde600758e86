#include "server/checkpoints/lifecycle/protection.h"

#include <algorithm>
#include <set>
#include <utility>

#include "server/catalog/tables/history.h"
#include "server/catalog/tables/labels.h"
#include "server/catalog/tables/leases.h"
#include "server/catalog/tables/watchers.h"
#include "server/checkpoints/lifecycle/trash_clock.h"

namespace tensorkeep::server {
namespace {

// The newest fit checkpoint that is sound, and the damaged ones that would have been chosen before
// it. A superseded checkpoint counts only if no other does.
template <typename IsFit>
std::set<const CheckpointRow*> NewestFit(const RunSnapshot& run, IsFit is_fit) {
  std::set<const CheckpointRow*> chosen;
  for (const bool superseded : {false, true}) {
    for (const RunSnapshot::Checkpoint& checkpoint : run.checkpoints) {
      if (checkpoint.row.superseded != superseded || !is_fit(checkpoint.row)) continue;
      chosen.insert(&checkpoint.row);
      if (!checkpoint.row.damaged()) return chosen;
    }
  }
  return chosen;
}

const CheckpointRow* LatestOf(const RunSnapshot& run) {
  for (const RunSnapshot::Checkpoint& checkpoint : run.checkpoints) {
    if (!checkpoint.row.superseded) return &checkpoint.row;
  }
  return nullptr;
}

}  // namespace

RunSnapshot RunSnapshot::Take(const Store& store, Transaction& tx, const Name& run) {
  const auto as_set = [](const std::vector<std::string>& ids) {
    return std::set(ids.begin(), ids.end());
  };
  const std::set<std::string> tagged = as_set(ListTagged(tx, run));
  const std::set<std::string> being_read = as_set(ListBeingRead(tx));
  const int64_t cutoff_us = TrashCutoff(store, tx);
  const uint64_t awaited_after = AwaitedAfter(tx, run);

  RunSnapshot snapshot = {.just_rolled_back = FindHead(tx, run).value_or(HeadRow()).is_rollback,
                          .now_ms = tx.now_ms()};
  for (const CheckpointRow& row : ListRun(tx, run, CheckpointState::kCommitted)) {
    snapshot.checkpoints.push_back({row, tagged.contains(row.id), being_read.contains(row.id),
                                    row.moved_us > cutoff_us, row.position > awaited_after});
  }
  std::ranges::reverse(snapshot.checkpoints);
  return snapshot;
}

std::vector<Protection> FindProtections(const RunSnapshot& run) {
  using Row = const CheckpointRow&;
  const auto healthy =
      NewestFit(run, [](Row row) { return !row.has_nan_or_bad_mark() && !row.has_new_inf(); });
  const auto without_nan = NewestFit(run, [](Row row) { return !row.has_nan_or_bad_mark(); });
  const CheckpointRow* const latest = LatestOf(run);

  const auto protection_of = [&](const RunSnapshot::Checkpoint& checkpoint) {
    Row row = checkpoint.row;
    if (healthy.contains(&row))
      return row.damaged() ? Protection::kDamagedNewestHealthy : Protection::kNewestHealthy;
    if (without_nan.contains(&row)) return Protection::kNewestWithoutNan;
    if (&row == latest) return Protection::kLatest;
    if (checkpoint.tagged) return Protection::kTagged;
    if (row.superseded &&
        (run.just_rolled_back || latest == nullptr || row.sequence > latest->sequence))
      return Protection::kAwaitingCommit;
    if (checkpoint.recently_undeleted) return Protection::kRecentlyUndeleted;
    if (checkpoint.being_read) return Protection::kBeingRead;
    return checkpoint.awaited ? Protection::kAwaited : Protection::kNone;
  };
  std::vector<Protection> protections(run.checkpoints.size());
  std::ranges::transform(run.checkpoints, protections.begin(), protection_of);
  return protections;
}

Protection ProtectionOf(const Store& store, Transaction& tx, const CheckpointRow& row) {
  // Only these checkpoints can take a protection away from `row`, so the whole run need not be
  // read.
  const Name run = RunOf(row);
  std::map<uint64_t, CheckpointRow, std::greater<>> newest_first;
  for (const auto& other : {FindCheckpoint(tx, row.id), ResolveName(tx, run),
                            FindNewestHealthy(tx, run), FindNewestWithoutNan(tx, run)}) {
    if (other) newest_first[other->sequence] = *other;
  }
  RunSnapshot snapshot = {.just_rolled_back = FindHead(tx, run).value_or(HeadRow()).is_rollback};
  for (const auto& [sequence, each] : newest_first) snapshot.checkpoints.push_back({each});
  const auto place = std::distance(newest_first.begin(), newest_first.find(row.sequence));
  if (std::cmp_equal(place, newest_first.size())) return Protection::kNone;

  RunSnapshot::Checkpoint& checkpoint = snapshot.checkpoints[place];
  checkpoint.tagged = !TagsOf(tx, row.id).empty();
  checkpoint.being_read = IsBeingRead(tx, row.id);
  checkpoint.recently_undeleted = checkpoint.row.moved_us > TrashCutoff(store, tx);
  checkpoint.awaited = checkpoint.row.position > AwaitedAfter(tx, run);
  return FindProtections(snapshot)[place];
}

std::string_view DescribeProtection(Protection protection) {
  switch (protection) {
    case Protection::kNewestHealthy:
      return "the newest healthy one";
    case Protection::kDamagedNewestHealthy:
      return "the newest healthy one, but for its damage";
    case Protection::kNewestWithoutNan:
      return "the newest one without a NaN";
    case Protection::kLatest:
      return "the latest";
    case Protection::kTagged:
      return "tagged";
    case Protection::kAwaitingCommit:
      return "superseded, until the next commit";
    case Protection::kRecentlyUndeleted:
      return "recently undeleted";
    case Protection::kBeingRead:
      return "being read";
    case Protection::kAwaited:
      return "waiting for a watcher";
    case Protection::kNone:
      break;
  }
  return "";
}

}  // namespace tensorkeep::server
