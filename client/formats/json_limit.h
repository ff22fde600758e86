// A bound on the memory that JSON takes when it is parsed into a tree.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "core/base/status.h"

namespace tensorkeep::formats {

// Refuses JSON with too many values. It counts commas and opening brackets, since each value
// follows one.
inline Status CheckJsonValueCount(std::string_view text) {
  constexpr int64_t kMostValues = 1 << 22;
  if (std::ranges::count_if(text, [](char c) { return c == ',' || c == '[' || c == '{'; }) <=
      kMostValues)
    return OkStatus();
  return Invalid("its JSON has more values than the limit of {}", kMostValues);
}

}  // namespace tensorkeep::formats
