// Comparing two checkpoints by their blobs' names and values.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "client/lib/checkpoint.h"

namespace tensorkeep {

struct Change {
  // Point into the checkpoints.
  Entry before;
  Entry after;
  // How many values differ, where the two can be compared value by value. For packed and quantized
  // types these are units, and for strings and opaque blobs bytes.
  std::optional<uint64_t> differing;
  // The largest absolute difference, where the values are numbers. NaN if one became or stopped
  // being NaN.
  std::optional<double> largest;
};

struct Difference {
  std::vector<Entry> added;
  std::vector<Entry> removed;
  std::vector<Change> changed;
  uint64_t unchanged = 0;
};

// Sharding and compression make no difference. Blobs whose checksums agree are not read.
StatusOr<Difference> Diff(const Checkpoint& before, const Checkpoint& after,
                          const Control& control = {});

}  // namespace tensorkeep
