#include "server/web/api.h"

#include <nlohmann/json.hpp>

#include "core/base/quantity.h"
#include "core/manifest/forecast.h"
#include "core/tensor/dtype.h"
#include "server/catalog/tables/trash.h"
#include "server/catalog/tables/usage.h"
#include "server/checkpoints/load/inspect.h"
#include "server/checkpoints/manage/listing.h"
#include "server/checkpoints/save/uploads.h"
#include "server/checkpoints/state/describe.h"
#include "server/checkpoints/state/lookups.h"
#include "server/checkpoints/state/space.h"
#include "server/checkpoints/stored/stored_checkpoint.h"
#include "server/web/layers.h"

namespace tensorkeep::server {
namespace {

using Json = nlohmann::json;

// More would not be read, and would slow the page. The CLI lists them all.
constexpr size_t kMostRows = 200;
constexpr size_t kMostLayers = 400;

std::string Dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

StatusOr<Name> ReadableName(const ApiRequest& request) {
  TK_ASSIGN_OR_RETURN(Name name, ParseName(request.parameter("name")));
  TK_RETURN_IF_ERROR(request.caller.Require(v1::RIGHT_READ, name.project));
  return name;
}

Json InfoAsJson(const v1::CheckpointInfo& info) {
  return {{"name", info.name()},
          {"id", info.id()},
          {"new_inf_in", info.new_inf_in()},
          {"committed_ms", info.committed_unix_ms()},
          {"verified_ms", info.verified_unix_ms()},
          {"logical_bytes", info.logical_bytes()},
          {"stored_bytes", info.stored_bytes()},
          {"blob_count", info.blob_count()},
          {"nan_count", info.nan_count()},
          {"inf_count", info.inf_count()},
          {"damage", info.damage()},
          {"marked_bad", info.marked_bad()},
          {"superseded", info.superseded()},
          {"tags", std::vector(info.tags().begin(), info.tags().end())}};
}

Json OriginAsJson(const v1::Origin& origin) {
  Json notes = Json::array();
  for (const v1::Origin::Note& note : origin.notes())
    notes.push_back(Json::array({note.name(), note.value()}));
  return {{"host", origin.host()},
          {"user", origin.user()},
          {"world_size", origin.world_size()},
          {"parent", origin.parent()},
          {"parent_id", origin.parent_id()},
          {"notes", notes}};
}

// Of the whole store if `project` is empty.
Json SpaceAsJson(Transaction& tx, const Space& space, const ProjectRow& project) {
  const bool whole = project.name.empty();
  const Room room = space.RoomFor(project);
  return Json{{"project", project.name},
              {"stored_bytes", whole ? TotalStoredBytes(tx) : project.stored_bytes},
              {"reserved_bytes", whole ? TotalReservedBytes(tx) : ReservedBytes(tx, project.name)},
              {"trash_bytes", space.TrashBytes(project.name)},
              {"reclaimed_bytes", space.ReclaimedBytes(project.name)},
              {"available_bytes", room.available_bytes},
              {"limited_by", room.limited_by},
              {"shares_room", room.shared}};
}

StatusOr<std::string> Spaces(const ApiRequest& request) {
  return request.store.catalog().Read([&](Transaction& tx) -> StatusOr<std::string> {
    TK_ASSIGN_OR_RETURN(const Space measured, Space::Measure(request.store, tx));
    const double total_growth = TotalGrowth(tx);
    Json answer = {
        {"now_ms", tx.now_ms()}, {"projects", Json::array()}, {"total_growth", total_growth}};
    if (request.caller.MayRead(kEveryProject)) answer["store"] = SpaceAsJson(tx, measured, {});
    for (const ProjectRow& project : ListProjects(tx)) {
      if (!request.caller.MayRead(project.name)) continue;
      Json space = SpaceAsJson(tx, measured, project);
      space["growth"] = GrowthBytesPerSecond(tx, project.name);
      Json& history = space["history"] = Json::array();
      for (const UsageNote& note : UsageHistory(tx, project.name))
        history.push_back({note.unix_ms, note.stored_bytes});
      answer["projects"].push_back(std::move(space));
    }
    return Dump(answer);
  });
}

StatusOr<std::string> Runs(const ApiRequest& request) {
  const std::string project = request.parameter("project");
  if (!project.empty()) TK_RETURN_IF_ERROR(request.caller.Require(v1::RIGHT_READ, project));
  return request.store.catalog().Read([&](Transaction& tx) {
    std::vector<RunSummaryRow> runs = SummarizeRuns(tx);
    std::erase_if(runs, [&](const RunSummaryRow& run) {
      return project.empty() ? !request.caller.MayRead(run.project) : run.project != project;
    });
    Json listed = Json::array();
    for (const RunSummaryRow& run : std::span(runs).first(std::min(runs.size(), kMostRows))) {
      const Name name = {run.project, run.run};
      const std::optional<CheckpointRow> latest = ResolveName(tx, name);
      listed.push_back({{"name", name.RunName()},
                        {"checkpoint_count", run.checkpoint_count},
                        {"damaged_count", run.damaged_count},
                        {"last_commit_ms", run.last_commit_ms},
                        {"latest", latest ? InfoAsJson(DescribeCheckpoint(tx, *latest)) : Json()}});
    }
    return Dump({{"runs", listed}, {"count", runs.size()}});
  });
}

StatusOr<std::string> Checkpoints(const ApiRequest& request) {
  TK_ASSIGN_OR_RETURN(const Name run, ReadableName(request));
  return request.store.catalog().Read([&](Transaction& tx) {
    Json listed = Json::array();
    for (const CheckpointRow& row : ListNewest(tx, run, kMostRows))
      listed.push_back(InfoAsJson(DescribeCheckpoint(tx, row)));
    return Dump({{"checkpoints", listed}, {"more", HasMoreThan(tx, run, kMostRows)}});
  });
}

StatusOr<std::string> Trash(const ApiRequest& request) {
  const std::string project = request.parameter("project");
  if (!project.empty()) TK_RETURN_IF_ERROR(request.caller.Require(v1::RIGHT_READ, project));
  return request.store.catalog().Read([&](Transaction& tx) {
    std::vector<CheckpointRow> rows = ListTrash(tx);
    std::erase_if(rows, [&](const CheckpointRow& row) {
      return project.empty() ? !request.caller.MayRead(row.project) : row.project != project;
    });
    Json listed = Json::array();
    for (auto row = rows.rbegin(); row != rows.rend() && listed.size() < kMostRows; ++row) {
      const v1::CheckpointInfo info = DescribeTrashed(request.store, tx, *row);
      Json& item = listed.emplace_back(InfoAsJson(info));
      item["reason"] = info.in_trash().reason();
      item["seconds_left"] = info.in_trash().seconds_left();
    }
    return Dump({{"checkpoints", listed}, {"count", rows.size()}});
  });
}

// Without its indexes a checkpoint still has sizes, and without its manifest it still has a name.
std::vector<Layer> LayersOf(Store& store, const CheckpointRow& row) {
  const auto layout = StoredCheckpoint(store, row).GetLayout();
  if (!layout.ok()) return {};
  std::vector<v1::BlobStats> stats;
  v1::InspectRequest inspect;
  inspect.set_checkpoint_id(row.id);
  const auto gather = [&](const v1::InspectResponse& page) {
    stats.insert(stats.end(), page.blobs().begin(), page.blobs().end());
    return OkStatus();
  };
  if (row.nan_count > 0 && !Inspect(store, inspect, gather).ok()) stats.clear();
  return SizeByLayer((*layout)->manifest, stats, kMostLayers);
}

StatusOr<std::string> OneCheckpoint(const ApiRequest& request) {
  TK_ASSIGN_OR_RETURN(const Name name, ReadableName(request));
  Catalog& catalog = request.store.catalog();
  TK_ASSIGN_OR_RETURN(const CheckpointRow row,
                      catalog.Read([&](Transaction& tx) { return RequireNamed(tx, name); }));
  Json layers = Json::array();
  for (const Layer& layer : LayersOf(request.store, row)) {
    layers.push_back({{"name", layer.name},
                      {"bytes", layer.bytes},
                      {"tensor_count", layer.tensor_count},
                      {"nan_count", layer.nan_count}});
  }
  // Again, since that may have found damage.
  return catalog.Read([&](Transaction& tx) {
    const v1::CheckpointInfo info =
        DescribeCheckpoint(tx, FindCheckpoint(tx, row.id).value_or(row));
    Json answer = InfoAsJson(info);
    answer["origin"] = OriginAsJson(info.origin());
    answer["layers"] = std::move(layers);
    return Dump(answer);
  });
}

StatusOr<std::string> Uploads(const ApiRequest& request) {
  Json uploads = Json::array();
  uint64_t count = 0;
  TK_RETURN_IF_ERROR(ListUploads(request.store, {}, [&](const v1::ListUploadsResponse& upload) {
    if (!request.caller.MayRead(upload.name()) || count++ >= kMostRows) return OkStatus();
    Json writers = Json::array();
    for (const auto& writer : upload.writers())
      writers.push_back({writer.writer(), writer.written_bytes(), writer.total_bytes()});
    uploads.push_back(
        {{"name", upload.name()}, {"began_ms", upload.began_unix_ms()}, {"writers", writers}});
    return OkStatus();
  }));
  return Dump({{"uploads", uploads}, {"count", count}});
}

StatusOr<std::string> PlanOfRun(const ApiRequest& request) {
  RunDescription run = {.optimizer = request.parameter("optimizer"),
                        .master_weights = !request.parameter("master").empty(),
                        .keep = ParseWhole(request.parameter("keep")).value_or(0)};
  TK_ASSIGN_OR_RETURN(run.parameters, ParseCount(request.parameter("params")));
  TK_ASSIGN_OR_RETURN(run.dtype, ParseDtype(request.parameter("dtype")));
  if (const std::string every = request.parameter("every"); !every.empty()) {
    TK_ASSIGN_OR_RETURN(run.every, ParseDuration(every));
  }
  TK_ASSIGN_OR_RETURN(const RunPlan plan, PlanRun(run));
  Json terms = Json::array();
  for (const RunPlan::Term& term : plan.terms)
    terms.push_back(
        {{"name", term.what}, {"dtype", InfoOf(term.dtype).name}, {"bytes", term.bytes}});
  return Dump({{"terms", terms},
               {"checkpoint_bytes", plan.checkpoint_bytes},
               {"kept_bytes", plan.kept_bytes},
               {"peak_bytes", plan.peak_bytes},
               {"bytes_per_second", plan.bytes_per_second.value_or(0)}});
}

}  // namespace

std::map<std::string, ApiRoute> ApiRoutes() {
  return {{"/api/space", Spaces},
          {"/api/runs", Runs},
          {"/api/checkpoints", Checkpoints},
          {"/api/checkpoint", OneCheckpoint},
          {"/api/trash", Trash},
          {"/api/uploads", Uploads},
          {"/api/plan", PlanOfRun}};
}

}  // namespace tensorkeep::server
