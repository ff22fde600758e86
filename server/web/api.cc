#include "server/web/api.h"

#include <nlohmann/json.hpp>

#include "core/base/quantity.h"
#include "core/manifest/forecast.h"
#include "core/tensor/dtype.h"
#include "server/checkpoints/manage/metrics.h"
#include "server/checkpoints/manage/overview.h"
#include "server/checkpoints/save/uploads.h"
#include "server/web/layers.h"

namespace tensorkeep::server {
namespace {

using Json = nlohmann::json;

// Longer lists would slow the page, and nobody would read them. The CLI lists everything.
constexpr size_t kMostRows = 200;
constexpr size_t kMostLayers = 400;
// For each metric.
constexpr size_t kMostPoints = 1000;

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

// The project that the request names or, if it names none, all that its caller may read.
StatusOr<ProjectFilter> ReadableProjects(const ApiRequest& request) {
  const std::string named = request.parameter("project");
  if (!named.empty()) TK_RETURN_IF_ERROR(request.caller.Require(v1::RIGHT_READ, named));
  return [named, &caller = request.caller](std::string_view project) {
    return named.empty() ? caller.MayRead(project) : project == named;
  };
}

Json SpaceAsJson(const SpaceUse& space) {
  return {{"project", space.project},
          {"stored_bytes", space.stored_bytes},
          {"reserved_bytes", space.reserved_bytes},
          {"trash_bytes", space.trash_bytes},
          {"reclaimed_bytes", space.reclaimed_bytes},
          {"available_bytes", space.room.available_bytes},
          {"limited_by", space.room.limited_by},
          {"shares_room", space.room.shared}};
}

StatusOr<std::string> Spaces(const ApiRequest& request) {
  const auto may_read = [&](std::string_view project) { return request.caller.MayRead(project); };
  TK_ASSIGN_OR_RETURN(const SpaceOverview overview, OverviewOfSpace(request.store, may_read));
  Json answer = {{"now_ms", overview.now_ms},
                 {"projects", Json::array()},
                 {"total_growth", overview.store.growth_bytes_per_second}};
  if (may_read(kEveryProject)) answer["store"] = SpaceAsJson(overview.store);
  for (const SpaceUse& project : overview.projects) {
    Json& space = answer["projects"].emplace_back(SpaceAsJson(project));
    space["growth"] = project.growth_bytes_per_second;
    Json& history = space["history"] = Json::array();
    for (const UsageNote& note : project.history)
      history.push_back({note.unix_ms, note.stored_bytes});
  }
  return Dump(answer);
}

StatusOr<std::string> Runs(const ApiRequest& request) {
  TK_ASSIGN_OR_RETURN(const ProjectFilter projects, ReadableProjects(request));
  TK_ASSIGN_OR_RETURN(const auto runs, OverviewOfRuns(request.store, projects,
                                                      request.parameter("search"), kMostRows));
  Json listed = Json::array();
  for (const auto& [run, latest] : runs.items) {
    listed.push_back({{"name", Name{run.project, run.run}.RunName()},
                      {"checkpoint_count", run.checkpoint_count},
                      {"damaged_count", run.damaged_count},
                      {"last_commit_ms", run.last_commit_ms},
                      {"latest", latest ? InfoAsJson(*latest) : Json()}});
  }
  return Dump({{"runs", listed}, {"count", runs.total_count}});
}

StatusOr<std::string> Checkpoints(const ApiRequest& request) {
  TK_ASSIGN_OR_RETURN(const Name run, ReadableName(request));
  TK_ASSIGN_OR_RETURN(const auto newest, NewestOfRun(request.store, run, kMostRows + 1));
  Json listed = Json::array();
  for (size_t i = 0; i < std::min(newest.size(), kMostRows); ++i)
    listed.push_back(InfoAsJson(newest[i]));
  return Dump({{"checkpoints", listed}, {"more", newest.size() > kMostRows}});
}

// Thins a long run to about `kMostPoints`. Tagged points stay, and so do the ends of branches.
StatusOr<std::string> MetricsOfRun(const ApiRequest& request) {
  TK_ASSIGN_OR_RETURN(const Name run, ReadableName(request));
  TK_ASSIGN_OR_RETURN(const auto points, MetricPointsOf(request.store, run));
  std::map<std::string, size_t> counts;
  std::map<std::string, int> children;
  for (const v1::MetricPoint& point : points) {
    ++children[point.parent_id()];
    for (const v1::Metric& metric : point.metrics()) ++counts[metric.name()];
  }
  Json listed = Json::array();
  // For each point, the index of the nearest listed one among itself and its ancestors.
  std::map<std::string, int64_t> nearest = {{"", -1}};
  std::map<std::string, size_t> seen;
  for (const v1::MetricPoint& point : points) {
    bool is_listed = !point.tags().empty() || children[point.id()] != 1;
    Json values = Json::array();
    for (const v1::Metric& metric : point.metrics()) {
      is_listed |= seen[metric.name()]++ % (1 + counts[metric.name()] / kMostPoints) == 0;
      values.push_back(Json::array({metric.name(), metric.value()}));
    }
    const int64_t parent = nearest[point.parent_id()];
    nearest[point.id()] = is_listed ? std::ssize(listed) : parent;
    if (!is_listed) continue;
    listed.push_back({{"id", point.id()},
                      {"step", point.step()},
                      {"parent", parent},
                      {"metrics", values},
                      {"tags", std::vector(point.tags().begin(), point.tags().end())},
                      {"superseded", point.superseded()},
                      {"removed", point.removed()}});
  }
  return Dump({{"points", listed}, {"count", points.size()}});
}

StatusOr<std::string> Trash(const ApiRequest& request) {
  TK_ASSIGN_OR_RETURN(const ProjectFilter projects, ReadableProjects(request));
  TK_ASSIGN_OR_RETURN(const auto trash, OverviewOfTrash(request.store, projects, kMostRows));
  Json listed = Json::array();
  for (const v1::CheckpointInfo& info : trash.items) {
    Json& item = listed.emplace_back(InfoAsJson(info));
    item["reason"] = info.in_trash().reason();
    item["seconds_left"] = info.in_trash().seconds_left();
  }
  return Dump({{"checkpoints", listed}, {"count", trash.total_count}});
}

StatusOr<std::string> OneCheckpoint(const ApiRequest& request) {
  TK_ASSIGN_OR_RETURN(const Name name, ReadableName(request));
  TK_ASSIGN_OR_RETURN(const CheckpointOverview overview, OverviewOfCheckpoint(request.store, name));
  Json answer = InfoAsJson(overview.info);
  answer["origin"] = OriginAsJson(overview.info.origin());
  Json& layers = answer["layers"] = Json::array();
  if (!overview.layout) return Dump(answer);
  for (const Layer& layer : SizeByLayer(overview.layout->manifest, overview.stats, kMostLayers)) {
    layers.push_back({{"name", layer.name},
                      {"bytes", layer.bytes},
                      {"tensor_count", layer.tensor_count},
                      {"nan_count", layer.nan_count}});
  }
  return Dump(answer);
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

StatusOr<std::string> ForecastOfRun(const ApiRequest& request) {
  RunDescription run = {.optimizer = request.parameter("optimizer"),
                        .master_weights = !request.parameter("master").empty(),
                        .keep = ParseUnsigned(request.parameter("keep")).value_or(0)};
  TK_ASSIGN_OR_RETURN(run.parameters, ParseCount(request.parameter("params")));
  TK_ASSIGN_OR_RETURN(run.dtype, ParseDtype(request.parameter("dtype")));
  if (const std::string every = request.parameter("every"); !every.empty()) {
    TK_ASSIGN_OR_RETURN(run.every, ParseDuration(every));
  }
  TK_ASSIGN_OR_RETURN(const Forecast forecast, ForecastRun(run));
  Json terms = Json::array();
  for (const Forecast::Term& term : forecast.terms)
    terms.push_back(
        {{"name", term.what}, {"dtype", InfoOf(term.dtype).name}, {"bytes", term.bytes}});
  return Dump({{"terms", terms},
               {"checkpoint_bytes", forecast.checkpoint_bytes},
               {"kept_bytes", forecast.kept_bytes},
               {"peak_bytes", forecast.peak_bytes},
               {"bytes_per_second", forecast.bytes_per_second.value_or(0)}});
}

}  // namespace

std::map<std::string, ApiRoute> ApiRoutes() {
  return {{"/api/space", Spaces},
          {"/api/runs", Runs},
          {"/api/checkpoints", Checkpoints},
          {"/api/checkpoint", OneCheckpoint},
          {"/api/metrics", MetricsOfRun},
          {"/api/trash", Trash},
          {"/api/uploads", Uploads},
          {"/api/forecast", ForecastOfRun}};
}

}  // namespace tensorkeep::server
