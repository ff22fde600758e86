#include "core/tensor/box.h"

#include <algorithm>

#include <absl/strings/str_join.h>

#include "core/base/bytes.h"

namespace tensorkeep {

uint64_t Product(DimsView shape) {
  uint64_t product = 1;
  for (const uint64_t extent : shape) product *= extent;
  return product;
}

std::optional<uint64_t> CheckedProduct(DimsView shape) {
  constexpr uint64_t kLargest = uint64_t{1} << 62;
  uint64_t product = 1;
  for (const uint64_t extent : shape) {
    if (extent == 0) continue;
    if (product > kLargest / extent) return std::nullopt;
    product *= extent;
  }
  return Product(shape);
}

Dims RowMajorStrides(DimsView shape) {
  Dims strides(shape.size(), 1);
  for (size_t d = shape.size(); d-- > 1;) strides[d - 1] = strides[d] * shape[d];
  return strides;
}

std::string FormatShape(DimsView shape) { return "[" + absl::StrJoin(shape, ", ") + "]"; }

std::string Box::ToString() const {
  std::string text = "[";
  for (size_t d = 0; d < rank(); ++d) {
    text += fmt::format("{}{}:{}", d == 0 ? "" : ", ", offset[d], offset[d] + shape[d]);
  }
  return text + "]";
}

std::optional<Box> Intersect(const Box& a, const Box& b) {
  Box common = a;
  for (size_t d = 0; d < a.rank(); ++d) {
    common.offset[d] = std::max(a.offset[d], b.offset[d]);
    const uint64_t end = std::min(a.offset[d] + a.shape[d], b.offset[d] + b.shape[d]);
    if (end <= common.offset[d]) return std::nullopt;
    common.shape[d] = end - common.offset[d];
  }
  return common;
}

uint64_t PositionWithin(const Box& outer, const Box& inner) {
  uint64_t position = 0;
  for (size_t d = 0; d < outer.rank(); ++d) {
    position = position * outer.shape[d] + (inner.offset[d] - outer.offset[d]);
  }
  return position;
}

bool IsContiguousWithin(const Box& outer, const Box& inner) {
  size_t d = 0;
  while (d < inner.rank() && inner.shape[d] == 1) ++d;
  for (++d; d < inner.rank(); ++d) {
    if (inner.shape[d] != outer.shape[d]) return false;
  }
  return true;
}

std::vector<Box> SplitRange(const Box& box, uint64_t first, uint64_t count) {
  if (count == 0) return {};
  if (count == box.count()) return {box};

  const Dims strides = RowMajorStrides(box.shape);
  std::vector<Box> boxes;
  while (count > 0) {
    // Advance along the outermost dimension whose stride divides `first` and fits in `count`.
    size_t along = 0;
    while (first % strides[along] != 0 || strides[along] > count) ++along;

    Box next = box;
    for (size_t d = 0; d <= along; ++d) {
      const uint64_t index = first / strides[d] % box.shape[d];
      next.offset[d] += index;
      next.shape[d] = d < along ? 1 : std::min(count / strides[d], box.shape[d] - index);
    }
    first += next.count();
    count -= next.count();
    boxes.push_back(std::move(next));
  }
  return boxes;
}

Status ForEachRun(const Box& common, const Box& a, const Box& b,
                  absl::FunctionRef<Status(uint64_t in_a, uint64_t in_b, uint64_t count)> visit) {
  if (common.count() == 0) return OkStatus();

  // Dimensions [0, outer) are stepped through; the others make one run.
  size_t outer = common.rank();
  uint64_t run = 1;
  while (outer > 0) {
    const uint64_t extent = common.shape[--outer];
    run *= extent;
    if (extent != a.shape[outer] || extent != b.shape[outer]) break;
  }

  const Dims a_strides = RowMajorStrides(a.shape);
  const Dims b_strides = RowMajorStrides(b.shape);
  uint64_t in_a = PositionWithin(a, common);
  uint64_t in_b = PositionWithin(b, common);
  Dims index(outer, 0);
  while (true) {
    TK_RETURN_IF_ERROR(visit(in_a, in_b, run));
    size_t d = outer;
    for (; d > 0 && index[d - 1] + 1 == common.shape[d - 1]; --d) {
      in_a -= index[d - 1] * a_strides[d - 1];
      in_b -= index[d - 1] * b_strides[d - 1];
      index[d - 1] = 0;
    }
    if (d == 0) return OkStatus();
    ++index[d - 1];
    in_a += a_strides[d - 1];
    in_b += b_strides[d - 1];
  }
}

}  // namespace tensorkeep
