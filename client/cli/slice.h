// Boxes as people index arrays in Python.
#pragma once

#include <string_view>

#include "core/tensor/box.h"

namespace tensorkeep::cli {

// "0:4,:", "[3, -2:]". Dimensions that are left out are whole. Unlike in Python, a range that
// reaches outside the shape is an error, since raw bytes would not show that it was cut.
StatusOr<Box> ParseSlice(std::string_view text, DimsView shape);

}  // namespace tensorkeep::cli
