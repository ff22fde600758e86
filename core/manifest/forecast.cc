#include "core/manifest/forecast.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <span>

#include <absl/strings/ascii.h>

#include "core/base/text.h"
#include "core/manifest/manifest.h"
#include "core/tensor/dtype.h"

namespace tensorkeep {
namespace {

struct Optimizer {
  std::string_view name;
  // The optimizer's states, each of which holds one value per parameter.
  std::array<std::string_view, 2> states;
  v1::Dtype state_dtype = v1::DTYPE_FLOAT32;
};

constexpr std::array<std::string_view, 2> kMoments = {"first moment", "second moment"};

constexpr Optimizer kOptimizers[] = {
    {"adamw", kMoments},
    {"adam", kMoments},
    {"adamw8bit", kMoments, v1::DTYPE_UINT8},
    {"lion", {"momentum"}},
    {"sgd-momentum", {"momentum"}},
    {"sgd"},
    {"none"},
};

// Returns the size of a delta of 16-bit weights, as a share of their plain size, after this many
// saves that each change `changed_share` of them. The constants are fitted to AdamW's steps on a
// transformer; `./dev bench deltas` compares the result with a real run.
double DeltaShare(double changed_share, uint64_t saves) {
  // Later steps often move the same weights again, so the share that differs grows ever slower.
  const double odds = changed_share / (1.0001 - changed_share) * std::pow(saves, 0.8);
  const double differing = odds / (1 + odds);
  const double gap_bits = -std::log2(differing) + (1 - 1 / differing) * std::log2(1 - differing);
  const double step_bits = 3.2 + 1.5 * differing;
  return differing * (gap_bits + step_bits) / 16;
}

// Returns the shares of their plain size that a base and its deltas take, in order. This follows
// the server's rule: a new base starts once a delta is above the average so far.
std::vector<double> SharesInCycle(double changed_share) {
  constexpr double kCompressed = 0.68;
  constexpr size_t kMostSavesInCycle = 100'000;
  std::vector<double> shares = {kCompressed};
  for (double total = kCompressed; shares.size() < kMostSavesInCycle;) {
    total += shares.emplace_back(std::min(kCompressed, DeltaShare(changed_share, shares.size())));
    if (shares.back() > total / static_cast<double>(shares.size())) break;
  }
  return shares;
}

// Returns the most that `keep` consecutive saves take, with the base that the oldest needs.
double MostHeld(const std::vector<double>& cycle, uint64_t keep) {
  std::vector<double> sums = {0};
  std::partial_sum(cycle.begin(), cycle.end(), std::back_inserter(sums));
  const auto sum_before = [&](uint64_t save) {
    const uint64_t whole_cycles = save / cycle.size();
    return static_cast<double>(whole_cycles) * sums.back() + sums[save % cycle.size()];
  };
  double most = 0;
  for (uint64_t first = 0; first < cycle.size(); ++first)
    most = std::max(most, sum_before(first + keep) - sums[first] + (first > 0 ? cycle[0] : 0));
  return most;
}

}  // namespace

std::string OptimizerNames() {
  std::string names;
  for (const Optimizer& optimizer : kOptimizers)
    names += fmt::format("{}{}", names.empty() ? "" : ", ", optimizer.name);
  return names;
}

StatusOr<Forecast> ForecastRun(const RunDescription& run) {
  // These two limits keep every product below 2^63.
  constexpr uint64_t kMostParameters = 1'000'000'000'000'000;
  constexpr uint64_t kMostBytes = uint64_t{1} << 62;

  const auto* const optimizer =
      std::ranges::find(kOptimizers, absl::AsciiStrToLower(run.optimizer), &Optimizer::name);
  if (optimizer == std::end(kOptimizers))
    return Invalid("unknown optimizer {}; choose from {}", Quoted(run.optimizer), OptimizerNames());
  const DtypeInfo* weights = FindDtype(run.dtype);
  if (weights == nullptr || weights->kind == DtypeInfo::Kind::kBytes)
    return Invalid("weights must be of a numeric dtype");
  if (run.parameters == 0 || run.parameters > kMostParameters)
    return Invalid("the parameters must number from 1 to 1000T");
  if (run.keep == 0) return Invalid("at least one checkpoint must be kept");
  if (run.every && run.every->count() <= 0)
    return Invalid("the time between saves must be at least 1s");
  if (run.changed_share &&
      (std::isnan(*run.changed_share) || *run.changed_share <= 0 || *run.changed_share > 1))
    return Invalid("the share of weights that change must be above 0% and at most 100%");
  if (run.changed_share && (!weights->format || weights->unit_bytes != 2))
    return Invalid("deltas can be forecast only for bfloat16 and float16 weights");

  Forecast forecast;
  const auto add = [&](std::string_view what, v1::Dtype dtype) {
    const DtypeInfo& info = InfoOf(dtype);
    const uint64_t bytes = TensorBytes(dtype, {&run.parameters, 1});
    forecast.terms.push_back({std::string(what), dtype,
                              static_cast<double>(info.unit_bytes) / info.unit_elements, bytes});
    forecast.checkpoint_bytes += bytes;
  };
  add("weights", run.dtype);
  if (run.master_weights && optimizer->name != "none" &&
      forecast.terms[0].bytes_per_parameter < sizeof(float)) {
    add("master weights", v1::DTYPE_FLOAT32);
  }
  for (const std::string_view state : optimizer->states) {
    if (!state.empty()) add(state, optimizer->state_dtype);
  }

  if (run.keep >= kMostBytes / forecast.checkpoint_bytes)
    return Invalid("keeping {} of these would exceed 4 EiB", run.keep);
  forecast.kept_bytes = run.keep * forecast.checkpoint_bytes;
  if (run.changed_share) {
    const uint64_t plain = forecast.terms[0].bytes;
    const std::vector<double> cycle = SharesInCycle(*run.changed_share);
    const auto first = std::span(cycle).first(std::min<uint64_t>(run.keep, cycle.size()));
    const double mean = std::reduce(first.begin(), first.end()) / static_cast<double>(first.size());
    const uint64_t each = std::llround(mean * static_cast<double>(plain));
    const uint64_t most = std::llround(MostHeld(cycle, run.keep) * static_cast<double>(plain));
    forecast.delta_weights_bytes = each;
    forecast.kept_bytes -= run.keep * (plain - each);
    forecast.older_base_bytes = SaturatingSub(most, run.keep * each);
  }
  forecast.peak_bytes = forecast.kept_bytes + forecast.older_base_bytes + forecast.checkpoint_bytes;
  if (run.every)
    forecast.bytes_per_second =
        static_cast<double>(forecast.checkpoint_bytes) / static_cast<double>(run.every->count());
  return forecast;
}

}  // namespace tensorkeep
