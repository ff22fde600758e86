#include "core/config/token_flags.h"

#include <algorithm>
#include <string>
#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

namespace tensorkeep {

Status RefuseTokenFlags(std::span<char* const> arguments) {
  for (const std::string_view argument : arguments) {
    if (argument == "--") break;
    if (!argument.starts_with('-')) continue;
    const std::string flag(argument.substr(0, argument.find_first_of("=: ")));
    const std::vector<std::string> words =
        absl::StrSplit(absl::AsciiStrToLower(flag), absl::ByAnyChar("-_"));
    if (flag == "--admin-token-sha256" || std::ranges::find(words, "token") == words.end())
      continue;
    return Invalid(
        "no flag takes a token, since other users can read a command line; give a client "
        "TENSORKEEP_TOKEN or TENSORKEEP_TOKEN_FILE, and a server admin-token-sha256");
  }
  return OkStatus();
}

}  // namespace tensorkeep
