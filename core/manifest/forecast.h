// The storage that a training run will need, from its size alone.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "tensorkeep/v1/manifest.pb.h"

namespace tensorkeep {

struct RunDescription {
  uint64_t parameters = 0;
  v1::Dtype dtype = v1::DTYPE_BFLOAT16;
  // One of OptimizerNames().
  std::string optimizer = "adamw";
  // The optimizer keeps a float32 copy of weights that are narrower than that.
  bool master_weights = true;
  uint64_t keep = 1;
  std::optional<std::chrono::seconds> every;
  // Set if the run stores deltas: the share of its weights that change between two saves, above 0
  // and at most 1.
  std::optional<double> changed_share;
};

struct Forecast {
  struct Term {
    std::string what;
    v1::Dtype dtype;
    double bytes_per_parameter;
    uint64_t bytes;
  };

  std::vector<Term> terms;
  uint64_t checkpoint_bytes = 0;
  // With deltas: what the weights of each kept checkpoint take on average, their bases included.
  std::optional<uint64_t> delta_weights_bytes;
  uint64_t kept_bytes = 0;
  // With deltas: the most that comes on top of that, while the oldest of them need an older base.
  uint64_t older_base_bytes = 0;
  // All of that, plus one upload: the oldest is removed only after the newest is committed.
  uint64_t peak_bytes = 0;
  // The lowest throughput at which each save ends before the next begins. Set only with `every`.
  std::optional<double> bytes_per_second;
};

StatusOr<Forecast> ForecastRun(const RunDescription& run);

std::string OptimizerNames();

}  // namespace tensorkeep
