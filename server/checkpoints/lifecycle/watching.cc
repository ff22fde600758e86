#include "server/checkpoints/lifecycle/watching.h"

#include <algorithm>
#include <map>
#include <set>

#include "server/catalog/tables/leases.h"
#include "server/catalog/tables/objects.h"
#include "server/catalog/tables/watchers.h"
#include "server/checkpoints/lifecycle/retention.h"
#include "server/checkpoints/lifecycle/rotation.h"

namespace tensorkeep::server {

namespace {

// `found` is keyed by id.
void FindInRun(const Store& store, Transaction& tx, const Name& run,
               std::map<std::string, OnlyAwaited>& found) {
  for (const CheckpointRow& row : ListUnneeded(store, tx, run)) {
    if (!IsBeingRead(tx, row.id)) found.insert({row.id, {row, CauseOfUnwanted(row)}});
  }
  const Policies policies = Policies::Of(tx, run);
  if (!policies.can_remove()) return;
  for (const Verdict& verdict : JudgeRun(store, tx, run, policies)) {
    if (verdict.protection != Protection::kAwaited) continue;
    found.insert(
        {verdict.row.id, {verdict.row, verdict.routine ? Cause::kPushedOut : Cause::kRetention}});
  }
}

}  // namespace

std::vector<OnlyAwaited> ListOnlyAwaited(const Store& store, Transaction& tx) {
  std::map<std::string, OnlyAwaited> found;
  std::set<std::string> runs;
  for (const WatcherRow& watcher : ListWatchers(tx)) {
    const Name run = {watcher.project, watcher.run};
    if (runs.insert(run.RunName()).second) FindInRun(store, tx, run, found);
  }
  std::vector<OnlyAwaited> listed;
  listed.reserve(found.size());
  for (auto& [id, each] : found) listed.push_back(std::move(each));
  std::ranges::sort(listed, {}, [](const OnlyAwaited& each) { return each.row.position; });
  return listed;
}

StatusOr<Space> MeasureSpaceForSaves(Store& store, Transaction& tx) {
  TK_ASSIGN_OR_RETURN(Space space, Space::Measure(store, tx));
  std::map<std::string, std::vector<std::string>> by_project;
  for (const OnlyAwaited& each : ListOnlyAwaited(store, tx))
    by_project[each.row.project].push_back(each.row.id);
  for (const auto& [project, ids] : by_project)
    space.CountAsFree(project, BytesLeftBehindBy(tx, ids, /*trash_holds=*/false));
  return space;
}

void ReleaseWatched(Store& store, Transaction& tx, const Name& run) {
  SweepUnwanted(store, tx, run, "");
  ApplyRetention(store, tx, run, RetentionTrigger::kProgress, "");
}

}  // namespace tensorkeep::server
