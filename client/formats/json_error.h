// Errors of the JSON library as users see them.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

namespace tensorkeep::formats {

// Returns an exception's message without the library's prefix and the input that it quotes.
inline std::string DescribeJsonError(std::string_view what) {
  what.remove_prefix(what.find(' ') + 1);
  return std::string(what.substr(0, std::min<size_t>(what.find("; last read"), 200)));
}

}  // namespace tensorkeep::formats
