// Comparing two checkpoints by their blobs, their plain values and their uninterpreted bytes.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "client/lib/checkpoint.h"

namespace tensorkeep {

struct Change {
  // The entries point into the two checkpoints' manifests.
  Entry before;
  Entry after;
  // How many values differ, where the two can be compared value by value. For packed and quantized
  // types these are units, and for strings and opaque blobs bytes.
  std::optional<uint64_t> differing;
  // The largest absolute difference, where the values are numbers. NaN if one became or stopped
  // being NaN.
  std::optional<double> largest;
  // The Euclidean norm of the difference, over that of the finite values before. Infinite if those
  // were all zero, and NaN along with `largest`.
  std::optional<double> relative;
};

// A change in something that is no blob: a plain value of the state, or bytes that are not
// interpreted.
struct OtherChange {
  enum class Kind : uint8_t { kValue, kBytes };

  Kind kind;
  // The value's path, or the part of a file that holds the bytes.
  std::string name;
  // The value, shortened if it is long, or the size of the bytes. One is empty for something that
  // was added or removed.
  std::optional<std::string> before;
  std::optional<std::string> after;
  // How many bytes differ, where there are as many as before; or how many items of a long list.
  std::optional<uint64_t> differing;
};

struct Difference {
  std::vector<Entry> added;
  std::vector<Entry> removed;
  // Sorted by `relative`, the largest first. Those for which it is absent or NaN come before all.
  std::vector<Change> changed;
  std::vector<OtherChange> others;
  // The number of blobs and views that are equal in both.
  uint64_t unchanged = 0;
};

// Compares two checkpoints, ignoring sharding and compression. Blobs whose checksums agree are not
// read. If `only` has any globs, only the blobs and other things whose names match one are
// compared.
StatusOr<Difference> Diff(const Checkpoint& before, const Checkpoint& after,
                          const Control& control = {}, const std::vector<std::string>& only = {});

}  // namespace tensorkeep
