// Files that end up under a model's name without being the model.
#pragma once

#include <optional>
#include <string_view>

#include "core/bytes.h"

namespace tensorkeep::formats {

// What the file is and, where that is known, what to do about it. Completes "it is ...".
std::optional<std::string_view> DescribeImpostor(Bytes head);

}  // namespace tensorkeep::formats
