#include "server/checkpoints/lifecycle/rotation.h"

#include <algorithm>

#include "server/catalog/tables/labels.h"
#include "server/catalog/tables/watchers.h"
#include "server/checkpoints/lifecycle/retention.h"

namespace tensorkeep::server {
namespace {

bool IsNeededToResume(const Store& store, Transaction& tx, const CheckpointRow& row) {
  return ProtectionOf(store, tx, row) <= Protection::kNewestWithoutNan;
}

bool IsWatched(Transaction& tx, const CheckpointRow& row) {
  return row.position > AwaitedAfter(tx, RunOf(row));
}

bool IsKeptBySomeoneElse(const Store& store, Transaction& tx, const CheckpointRow& row) {
  if (!TagsOf(tx, row.id).empty()) return true;
  const Policies policies = {FindPolicy(tx, PolicyOwner::kOperator, RunOf(row))};
  if (!policies.operators) return false;
  return std::ranges::any_of(JudgeRun(store, tx, RunOf(row), policies),
                             [&](const Verdict& verdict) {
                               return verdict.row.id == row.id && !verdict.kept_because.empty();
                             });
}

}  // namespace

void RemoveUnwanted(Store& store, Transaction& tx, CheckpointRow row, Cause cause,
                    const std::string& request_key) {
  row.unwanted = !IsKeptBySomeoneElse(store, tx, row);
  const bool may_go = row.unwanted && !IsNeededToResume(store, tx, row);
  if (may_go && !IsWatched(tx, row)) return Remove(store, tx, row, cause, request_key);
  // A watcher only delays a removal. After any other delay, it is no longer routine.
  row.rotated = may_go && cause == Cause::kRotated;
  if (!may_go) row.overwritten_as.clear();
  UpdateCheckpoint(tx, row, &CheckpointRow::unwanted, &CheckpointRow::rotated,
                   &CheckpointRow::overwritten_as);
  ForgetFormerTags(tx, row.id);
}

Cause CauseOfUnwanted(const CheckpointRow& row) {
  if (row.rotated) return Cause::kRotated;
  return row.overwritten_as.empty() ? Cause::kDeleted : Cause::kOverwritten;
}

std::vector<CheckpointRow> ListUnneeded(const Store& store, Transaction& tx, const Name& run) {
  std::vector<CheckpointRow> rows = ListUnwanted(tx, run);
  std::erase_if(rows, [&](const CheckpointRow& row) {
    return IsNeededToResume(store, tx, row) || IsKeptBySomeoneElse(store, tx, row);
  });
  return rows;
}

void SweepUnwanted(Store& store, Transaction& tx, const Name& run, const std::string& request_key) {
  for (const CheckpointRow& row : ListUnneeded(store, tx, run)) {
    if (!IsWatched(tx, row)) Remove(store, tx, row, CauseOfUnwanted(row), request_key);
  }
}

}  // namespace tensorkeep::server
