// N-dimensional ranges of row-major arrays.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <absl/container/inlined_vector.h>
#include <absl/functional/function_ref.h>

#include "core/base/status.h"

namespace tensorkeep {

using Dims = absl::InlinedVector<uint64_t, 4>;
using DimsView = std::span<const uint64_t>;

template <typename Range>
Dims ToDims(const Range& range) {
  return Dims(range.begin(), range.end());
}

// Returns the number of elements. The product must not overflow, which holds for every checked
// shape.
uint64_t Product(DimsView shape);

// Returns the number of elements, or nullopt if the product of the nonzero dimensions exceeds 2^62.
std::optional<uint64_t> CheckedProduct(DimsView shape);

Dims RowMajorStrides(DimsView shape);

// Returns text such as "[2, 3]".
std::string FormatShape(DimsView shape);

// A rectangular range of an array. A box with no dimensions is the single element of a scalar.
struct Box {
  Dims offset;
  Dims shape;

  static Box Whole(DimsView shape) { return {Dims(shape.size(), 0), ToDims(shape)}; }

  size_t rank() const { return shape.size(); }
  uint64_t count() const { return Product(shape); }
  bool operator==(const Box&) const = default;

  // Returns text such as "[0:4, 2:3]".
  std::string ToString() const;
};

// Returns the intersection of two boxes of equal rank, or nullopt if they share no element.
std::optional<Box> Intersect(const Box& a, const Box& b);

// The position of `inner`'s first element within the row-major order of `outer`, which contains it.
uint64_t PositionWithin(const Box& outer, const Box& inner);

// Whether the elements of `inner` follow one another in the row-major order of `outer`.
bool IsContiguousWithin(const Box& outer, const Box& inner);

// Splits elements [first, first + count) of a box's row-major order into boxes, and returns them in
// that order. There are fewer than 2 * rank of them, or one for a scalar.
std::vector<Box> SplitRange(const Box& box, uint64_t first, uint64_t count);

// Visits `common`, which lies within both `a` and `b`, in row-major order, as the longest runs
// that are contiguous in both. Stops at the first error.
Status ForEachRun(const Box& common, const Box& a, const Box& b,
                  absl::FunctionRef<Status(uint64_t in_a, uint64_t in_b, uint64_t count)> visit);

}  // namespace tensorkeep
