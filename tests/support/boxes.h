// Random boxes and tilings, and slicing done the slow and obvious way.
#pragma once

#include <random>
#include <string>
#include <vector>

#include "core/tensor/box.h"

namespace tensorkeep {

// May be empty.
Box RandomBox(std::mt19937_64& random, DimsView shape);

// Cuts the shape in two, `cuts` times over, each time a random box along a random dimension.
std::vector<Box> RandomTiling(std::mt19937_64& random, DimsView shape, int cuts);

// The row-major positions of a box's elements.
std::vector<uint64_t> PositionsOf(const Box& box, DimsView shape);

std::string SliceOf(const std::string& values, DimsView shape, const Box& box,
                    size_t element_bytes);

}  // namespace tensorkeep
