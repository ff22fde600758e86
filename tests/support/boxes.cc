#include "tests/support/boxes.h"

#include <algorithm>

#include "tests/support/testing.h"

namespace tensorkeep {

Box RandomBox(std::mt19937_64& random, DimsView shape) {
  Box box = Box::Whole(shape);
  for (size_t d = 0; d < shape.size(); ++d) {
    if (Between(random, 0, 2) == 0) continue;
    box.offset[d] = Between(random, 0, shape[d]);
    box.shape[d] = Between(random, 0, shape[d] - box.offset[d]);
  }
  return box;
}

std::vector<Box> RandomTiling(std::mt19937_64& random, DimsView shape, int cuts) {
  std::vector<Box> boxes = {Box::Whole(shape)};
  for (; cuts > 0 && !shape.empty(); --cuts) {
    Box& low = boxes[Between(random, 0, boxes.size() - 1)];
    Box high = low;
    const size_t d = Between(random, 0, shape.size() - 1);
    low.shape[d] = Between(random, 0, low.shape[d]);
    high.offset[d] += low.shape[d];
    high.shape[d] -= low.shape[d];
    boxes.push_back(high);
  }
  std::shuffle(boxes.begin(), boxes.end(), random);
  return boxes;
}

std::vector<uint64_t> PositionsOf(const Box& box, DimsView shape) {
  std::vector<uint64_t> positions = {0};
  for (size_t d = 0; d < shape.size(); ++d) {
    std::vector<uint64_t> deeper;
    for (const uint64_t position : positions) {
      for (uint64_t i = 0; i < box.shape[d]; ++i)
        deeper.push_back(position * shape[d] + box.offset[d] + i);
    }
    positions = std::move(deeper);
  }
  return positions;
}

std::string SliceOf(const std::string& values, DimsView shape, const Box& box,
                    size_t element_bytes) {
  std::string slice;
  for (const uint64_t position : PositionsOf(box, shape))
    slice.append(values, position * element_bytes, element_bytes);
  return slice;
}

}  // namespace tensorkeep
