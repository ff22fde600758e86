#include "server/checkpoints/manage/overview.h"

#include <algorithm>
#include <set>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include "core/base/text.h"
#include "server/catalog/tables/labels.h"
#include "server/catalog/tables/trash.h"
#include "server/checkpoints/lifecycle/watching.h"
#include "server/checkpoints/load/inspect.h"
#include "server/checkpoints/manage/listing.h"
#include "server/checkpoints/state/describe.h"
#include "server/checkpoints/state/lookups.h"
#include "server/checkpoints/stored/stored_checkpoint.h"

namespace tensorkeep::server {

namespace {

std::vector<v1::BlobStats> StatsOfBlobs(Store& store, const std::string& id) {
  std::vector<v1::BlobStats> stats;
  v1::InspectRequest request;
  request.set_checkpoint_id(id);
  const auto gather = [&](const v1::InspectResponse& page) {
    stats.insert(stats.end(), page.blobs().begin(), page.blobs().end());
    return OkStatus();
  };
  if (!Inspect(store, request, gather).ok()) stats.clear();
  return stats;
}

}  // namespace

StatusOr<SpaceOverview> OverviewOfSpace(Store& store, const ProjectFilter& includes) {
  return store.catalog().Read([&](Transaction& tx) -> StatusOr<SpaceOverview> {
    TK_ASSIGN_OR_RETURN(const Space space, MeasureSpaceForSaves(store, tx));
    PendingBytes pending = PendingBytes::Of(tx);
    SpaceOverview overview = {.now_ms = tx.now_ms(),
                              .store = {.stored_bytes = TotalStoredBytes(tx) + pending.total,
                                        .reserved_bytes = TotalReservedBytes(tx) - pending.total,
                                        .trash_bytes = space.TrashBytes(),
                                        .reclaimed_bytes = space.ReclaimedBytes(),
                                        .room = space.RoomFor({}),
                                        .growth_bytes_per_second = TotalGrowth(tx)}};
    for (const ProjectRow& project : ListProjects(tx)) {
      if (!includes(project.name)) continue;
      overview.projects.push_back(
          {.project = project.name,
           .stored_bytes = project.stored_bytes + pending.by_project[project.name],
           .reserved_bytes = ReservedBytes(tx, project.name) - pending.by_project[project.name],
           .trash_bytes = space.TrashBytes(project.name),
           .reclaimed_bytes = space.ReclaimedBytes(project.name),
           .room = space.RoomFor(project),
           .growth_bytes_per_second = GrowthBytesPerSecond(tx, project.name),
           .history = UsageHistory(tx, project.name)});
    }
    return overview;
  });
}

StatusOr<Excerpt<RunOverview>> OverviewOfRuns(Store& store, const ProjectFilter& includes,
                                              const std::string& search, size_t limit) {
  const std::string part = absl::AsciiStrToLower(Printable(search));
  return store.catalog().Read([&](Transaction& tx) {
    std::set<std::string> tagged;
    if (!part.empty())
      std::ranges::move(ListRunsWithTagLike(tx, part), std::inserter(tagged, tagged.end()));
    Excerpt<RunOverview> runs;
    for (const RunSummaryRow& run : SummarizeRuns(tx)) {
      const std::string name = Name{run.project, run.run}.RunName();
      const bool matches =
          absl::StrContains(absl::AsciiStrToLower(name), part) || tagged.contains(name);
      if (!includes(run.project) || !matches || runs.total_count++ >= limit) continue;
      runs.items.push_back({run});
      if (const auto latest = ResolveName(tx, {run.project, run.run}))
        runs.items.back().latest = DescribeCheckpoint(tx, *latest);
    }
    return runs;
  });
}

StatusOr<Excerpt<v1::CheckpointInfo>> OverviewOfTrash(Store& store, const ProjectFilter& includes,
                                                      size_t limit) {
  return store.catalog().Read([&](Transaction& tx) {
    std::vector<CheckpointRow> rows = ListTrash(tx);
    std::ranges::reverse(rows);
    Excerpt<v1::CheckpointInfo> trash;
    for (const CheckpointRow& row : rows) {
      if (includes(row.project) && trash.total_count++ < limit)
        trash.items.push_back(DescribeTrashed(store, tx, row));
    }
    return trash;
  });
}

StatusOr<std::vector<v1::CheckpointInfo>> NewestOfRun(Store& store, const Name& run, size_t limit) {
  return store.catalog().Read([&](Transaction& tx) {
    std::vector<v1::CheckpointInfo> infos;
    for (const CheckpointRow& row : ListNewest(tx, run, limit))
      infos.push_back(DescribeCheckpoint(tx, row));
    return infos;
  });
}

StatusOr<CheckpointOverview> OverviewOfCheckpoint(Store& store, const Name& name) {
  TK_ASSIGN_OR_RETURN(const CheckpointRow row, store.catalog().Read([&](Transaction& tx) {
    return RequireNamed(tx, name);
  }));
  CheckpointOverview overview = {.layout =
                                     StoredCheckpoint(store, row).GetLayout().value_or(nullptr)};
  if (overview.layout && row.nan_count > 0) overview.stats = StatsOfBlobs(store, row.id);
  TK_ASSIGN_OR_RETURN(overview.info, store.catalog().Read([&](Transaction& tx) {
    return DescribeCheckpoint(tx, FindCheckpoint(tx, row.id).value_or(row));
  }));
  return overview;
}

}  // namespace tensorkeep::server
