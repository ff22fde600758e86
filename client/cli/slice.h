// Boxes as people index arrays in Python.
#pragma once

#include <string_view>

#include "core/tensor/box.h"

namespace tensorkeep::cli {

// Parses a slice such as "0:4,:" or "[3, -2:]". Omitted dimensions are taken whole. Unlike in
// Python, a range that reaches outside the shape is an error, since raw bytes would not show that
// it was clipped.
StatusOr<Box> ParseSlice(std::string_view text, DimsView shape);

}  // namespace tensorkeep::cli
