#include "server/checkpoints/manage/usage.h"

#include <limits>

#include "server/catalog/tables/usage.h"
#include "server/checkpoints/lifecycle/watching.h"
#include "server/checkpoints/state/space.h"

namespace tensorkeep::server {
namespace {

void AddUsage(const RunUsageRow& run, v1::Usage& usage) {
  usage.set_checkpoint_count(usage.checkpoint_count() + run.checkpoint_count);
  usage.set_logical_bytes(usage.logical_bytes() + run.logical_bytes);
  usage.set_stored_bytes(usage.stored_bytes() + run.stored_bytes);
  usage.set_reserved_bytes(usage.reserved_bytes() + run.reserved_bytes);
  usage.set_reclaimable_bytes(usage.reclaimable_bytes() + run.reclaimable_bytes);
  usage.set_trash_count(usage.trash_count() + run.trash_count);
  usage.set_trash_bytes(usage.trash_bytes() + run.trash_bytes);
}

// Adds the project, and its runs, to `all`.
void AddProject(Transaction& tx, const Space& space, const ProjectRow& project, double total_growth,
                v1::GetUsageResponse& all) {
  v1::ProjectUsage& usage = *all.add_projects();
  usage.set_project(project.name);
  if (project.quota_bytes) usage.set_quota_bytes(*project.quota_bytes);
  usage.set_compress(project.compress);
  usage.set_delta(project.delta);
  for (const RunUsageRow& row : UsageByRun(tx, project.name)) {
    v1::RunUsage& run = *all.add_runs();
    run.set_name(Name{project.name, row.run}.RunName());
    AddUsage(row, *run.mutable_usage());
    AddUsage(row, *usage.mutable_usage());
  }

  const Room room = space.RoomFor(project);
  usage.set_available_bytes(room.available_bytes);
  usage.set_limited_by(room.limited_by);
  const double growth = room.shared ? total_growth : GrowthBytesPerSecond(tx, project.name);
  if (growth > 0) usage.set_seconds_until_full(static_cast<double>(room.available_bytes) / growth);
}

}  // namespace

StatusOr<v1::ConfigureProjectResponse> ConfigureProject(
    Store& store, const v1::ConfigureProjectRequest& request) {
  TK_RETURN_IF_ERROR(CheckProject(request.project()));
  if (request.quota_bytes() > std::numeric_limits<int64_t>::max())
    return Invalid("the quota exceeds the limit of 2^63 - 1 bytes");
  if (request.has_quota_bytes() || request.remove_quota() || request.has_compress() ||
      request.has_delta()) {
    TK_RETURN_IF_ERROR(store.journal().Write([&](Transaction& tx) {
      ProjectRow project = GetProject(tx, request.project());
      if (request.has_quota_bytes()) project.quota_bytes = request.quota_bytes();
      if (request.remove_quota()) project.quota_bytes.reset();
      if (request.has_compress()) project.compress = request.compress();
      if (request.has_delta()) project.delta = request.delta();
      PutProjectSettings(tx, project);
      return OkStatus();
    }));
  }
  v1::GetUsageResponse usage;
  TK_RETURN_IF_ERROR(store.catalog().Read([&](Transaction& tx) -> Status {
    TK_ASSIGN_OR_RETURN(const Space space, MeasureSpaceForSaves(store, tx));
    AddProject(tx, space, GetProject(tx, request.project()), TotalGrowth(tx), usage);
    return OkStatus();
  }));
  v1::ConfigureProjectResponse response;
  *response.mutable_project() = usage.projects(0);
  return response;
}

Status GetUsage(Store& store, const v1::GetUsageRequest& request,
                Reply<v1::GetUsageResponse> reply) {
  if (!request.project().empty()) TK_RETURN_IF_ERROR(CheckProject(request.project()));
  v1::GetUsageResponse all;
  TK_RETURN_IF_ERROR(store.catalog().Read([&](Transaction& tx) -> Status {
    TK_ASSIGN_OR_RETURN(const Space space, MeasureSpaceForSaves(store, tx));
    const double total_growth = TotalGrowth(tx);
    const std::vector<ProjectRow> projects = request.project().empty()
                                                 ? ListProjects(tx)
                                                 : std::vector{GetProject(tx, request.project())};
    for (const ProjectRow& project : projects) AddProject(tx, space, project, total_growth, all);
    return OkStatus();
  }));

  Pager pager(reply);
  pager.page().set_keeps_deleted_bytes(store.objects().KeepsDeletedBytes());
  for (const v1::ProjectUsage& project : all.projects())
    TK_RETURN_IF_ERROR(pager.Added(*pager.page().add_projects() = project));
  for (const v1::RunUsage& run : all.runs())
    TK_RETURN_IF_ERROR(pager.Added(*pager.page().add_runs() = run));
  return pager.Send();
}

}  // namespace tensorkeep::server
