#include "client/cli/relabel.h"
#include "client/cli/save_flags.h"

namespace tensorkeep::cli {
namespace {

Status RunMetric(const Invocation& call) {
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
          "Record numbers about a committed checkpoint, for `retain --best`",
          {{"NAME", "Without a version, the latest"}, {"METRIC...", "NAME=VALUE"}},
          {"metric team/llama@2000 val_loss=2.31 accuracy=0.62"},
          RunMetric};
}

}  // namespace tensorkeep::cli
