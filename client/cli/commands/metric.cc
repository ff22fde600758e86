#include "client/cli/describe.h"
#include "client/cli/near_names.h"
#include "client/cli/relabel.h"
#include "client/cli/save_flags.h"
#include "client/cli/table.h"

namespace tensorkeep::cli {
namespace {

void PrintPointsAsJson(const std::vector<v1::MetricPoint>& points) {
  std::vector<JsonObject> list;
  for (const v1::MetricPoint& point : points) {
    JsonObject metrics;
    for (const v1::Metric& metric : point.metrics()) metrics.Add(metric.name(), metric.value());
    list.push_back(JsonObject()
                       .Add("step", point.step())
                       .Add("id", point.id())
                       .Add("metrics", metrics)
                       .Add("tags", point.tags())
                       .Add("superseded", point.superseded())
                       .Add("removed", point.removed()));
  }
  PrintJson(list);
}

void PrintPoints(const std::vector<v1::MetricPoint>& points) {
  Table table({">STEP", "METRICS", "TAGS", "REMARKS"});
  for (const v1::MetricPoint& point : points) {
    v1::CheckpointInfo labels;
    *labels.mutable_metrics() = point.metrics();
    *labels.mutable_tags() = point.tags();
    table.Add(
        {std::to_string(point.step()), FormatMetrics(labels), FormatTags(labels),
         JoinRemarks({point.superseded() ? "superseded" : "", point.removed() ? "removed" : ""})});
  }
  table.Print();
}

Status ListMetrics(const Invocation& call) {
  const std::string run = call.Get("NAME");
  if (run.find('@') != std::string::npos)
    return UsageError(Invalid("give NAME=VALUE to record a metric, or a run's name to list them"));
  TK_ASSIGN_OR_RETURN(const std::vector<v1::MetricPoint> points, call.client.ListMetrics(run));
  (call.json ? PrintPointsAsJson : PrintPoints)(points);
  if (points.empty()) NoteIfUnknown(call, run);
  return OkStatus();
}

Status RunMetric(const Invocation& call) {
  if (!call.Has("METRIC")) return ListMetrics(call);
  v1::LabelRequest request;
  for (const std::string& text : call.All("METRIC")) {
    TK_ASSIGN_OR_RETURN(const auto parsed, ParseMetric(text));
    v1::Metric& metric = *request.add_metrics();
    metric.set_name(parsed.first);
    metric.set_value(parsed.second);
  }
  return Relabel(call, request);
}

}  // namespace

Command MetricCommand() {
  return {"metric",
          "Record numbers about a committed checkpoint, or list those of a run",
          {{"NAME", "Without a version, the latest"},
           {"[METRIC]...", "NAME=VALUE; without any, list the metrics of the run NAME"}},
          {"metric team/llama@2000 val_loss=2.31 accuracy=0.62", "metric team/llama"},
          RunMetric};
}

}  // namespace tensorkeep::cli
