// A bound on the memory that JSON takes when it is parsed into a tree.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "core/base/status.h"

namespace tensorkeep::formats {

// Each value of a tree follows a comma or an opening bracket, so this counts those.
inline Status CheckJsonValueCount(std::string_view text) {
  constexpr int64_t kMostValues = 1 << 22;
  if (std::ranges::count_if(text, [](char c) { return c == ',' || c == '[' || c == '{'; }) <=
      kMostValues)
    return OkStatus();
  return Invalid("its JSON has more values than the limit of {}", kMostValues);
}

}  // namespace tensorkeep::formats
