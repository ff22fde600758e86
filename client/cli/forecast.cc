#include "client/cli/forecast.h"

#include <absl/strings/numbers.h>

#include "client/cli/json.h"
#include "client/cli/table.h"
#include "core/base/quantity.h"
#include "core/manifest/forecast.h"
#include "core/tensor/dtype.h"

namespace tensorkeep::cli {
namespace {

void PrintForecastAsJson(const RunDescription& run, const Forecast& forecast) {
  std::vector<JsonObject> terms;
  terms.reserve(forecast.terms.size());
  for (const Forecast::Term& term : forecast.terms) {
    terms.push_back(JsonObject()
                        .Add("name", term.what)
                        .Add("dtype", InfoOf(term.dtype).name)
                        .Add("bytes_per_parameter", term.bytes_per_parameter)
                        .Add("logical_bytes", term.bytes));
  }
  PrintJson(JsonObject()
                .Add("parameters", run.parameters)
                .Add("keep", run.keep)
                .Add("logical_bytes", forecast.checkpoint_bytes)
                .Add("delta_weights_bytes", forecast.delta_weights_bytes)
                .Add("kept_bytes", forecast.kept_bytes)
                .Add("older_base_bytes", forecast.older_base_bytes)
                .Add("peak_bytes", forecast.peak_bytes)
                .Add("bytes_per_second", forecast.bytes_per_second)
                .Add("terms", terms));
}

void PrintArithmetic(const RunDescription& run, const Forecast& forecast,
                     const std::string& parameters) {
  Table table({"", "", "", ">"});
  const auto per_parameter = [&](double bytes) {
    return fmt::format("{} x {:g} bytes", parameters, bytes);
  };
  double sum = 0;
  for (const Forecast::Term& term : forecast.terms) {
    table.Add({fmt::format("{} ({})", term.what, InfoOf(term.dtype).name),
               per_parameter(term.bytes_per_parameter), "=", FormatSize(term.bytes)});
    sum += term.bytes_per_parameter;
  }
  const std::string each = FormatSize(forecast.checkpoint_bytes);
  table.Add({"Each checkpoint", per_parameter(sum), "=", each});
  const std::string stored = FormatSize(forecast.kept_bytes / run.keep);
  const std::string kept = FormatSize(forecast.kept_bytes);
  if (const std::optional<uint64_t> weights = forecast.delta_weights_bytes) {
    const uint64_t plain = forecast.terms[0].bytes;
    table.Add({"Each, with the weights as deltas",
               fmt::format("{} - {} + {}", each, FormatSize(plain), FormatSize(*weights)), "=",
               stored});
  }
  table.Add({"Kept", fmt::format("{} x {}", run.keep, stored), "=", kept});
  const std::string older = FormatSize(forecast.older_base_bytes);
  if (run.changed_share) table.Add({"An older base, at times", "", "", older});
  table.Add({"Peak, with a save in flight",
             run.changed_share ? fmt::format("{} + {} + {}", kept, older, each)
                               : fmt::format("({} + 1) x {}", run.keep, each),
             "=", FormatSize(forecast.peak_bytes)});
  if (run.every && forecast.bytes_per_second) {
    table.Add(
        {"Bandwidth, at least",
         fmt::format("{} / {}", each, FormatDuration(static_cast<double>(run.every->count()))), "=",
         FormatSize(static_cast<uint64_t>(*forecast.bytes_per_second)) + "/s"});
  }
  table.Print();
  PrintLine();
  PrintLine(fmt::format("{} Metadata adds about 0.01%, and tagged checkpoints come on top.",
                        run.changed_share
                            ? fmt::format("A rough figure, if {:g}% of the weights change between "
                                          "saves; all else is at its plain size.",
                                          100 * *run.changed_share)
                            : "Before compression and reuse."));
}

StatusOr<double> ParsePercentage(std::string_view text) {
  double percent = 0;
  if (text.ends_with('%') &&
      absl::SimpleAtod(std::string(text.substr(0, text.size() - 1)), &percent))
    return percent / 100;
  return Invalid("{} is not a percentage, such as 1%", Quoted(text));
}

}  // namespace

std::vector<Parameter> ForecastFlags() {
  return {
      {"--params",
       "Forecast a run with this many parameters, such as 70B, in place of reading PATH", "COUNT"},
      {"--dtype", "With --params: that of the weights (default bf16)", "DTYPE"},
      {"--optimizer", "With --params: " + OptimizerNames() + " (default adamw)", "NAME"},
      {"--no-master-weights",
       "With --params: the optimizer keeps no float32 copy of narrower weights"},
      {"--keep", "With --params: how many checkpoints stay (default 1)", "N"},
      {"--every", "With --params: the time between saves, such as 30m", "TIME"},
      {"--changed", "With --params and --delta: how many weights change between saves (default 1%)",
       "PERCENT"},
  };
}

Status PrintForecast(const Invocation& call) {
  RunDescription run;
  TK_ASSIGN_OR_RETURN(const auto parameters, call.Parse("--params", ParseCount));
  TK_ASSIGN_OR_RETURN(const auto dtype, call.Parse("--dtype", ParseDtype));
  TK_ASSIGN_OR_RETURN(const auto keep, call.Parse("--keep", ParsePositive));
  TK_ASSIGN_OR_RETURN(run.every, call.Parse("--every", ParseDuration));
  run.parameters = parameters.value_or(0);
  run.dtype = dtype.value_or(run.dtype);
  run.keep = keep.value_or(run.keep);
  run.optimizer = call.Get("--optimizer", run.optimizer);
  run.master_weights = !call.Has("--no-master-weights");
  TK_ASSIGN_OR_RETURN(run.changed_share, call.Parse("--changed", ParsePercentage));
  if (run.changed_share && !call.Has("--delta"))
    return UsageError(Invalid("--changed goes with --delta"));
  if (call.Has("--delta")) run.changed_share = run.changed_share.value_or(0.01);

  const StatusOr<Forecast> forecast = ForecastRun(run);
  if (!forecast.ok()) return UsageError(forecast.status());
  if (call.json) {
    PrintForecastAsJson(run, *forecast);
  } else {
    PrintArithmetic(run, *forecast, call.Get("--params"));
  }
  return OkStatus();
}

}  // namespace tensorkeep::cli
