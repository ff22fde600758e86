#include "server/checkpoints/state/cursor.h"

#include <absl/strings/str_split.h>

#include "core/base/quantity.h"
#include "core/base/text.h"

namespace tensorkeep::server {

StatusOr<Cursor> Cursor::Parse(std::string_view text) {
  const std::vector<std::string> parts = absl::StrSplit(std::string(text), '-');
  const auto number_at = [&](size_t i) {
    return i < parts.size() ? ParseUnsigned(parts[i]) : std::nullopt;
  };
  const std::optional<uint64_t> number = number_at(0);
  const std::optional<uint64_t> position = number_at(1);
  const std::optional<uint64_t> began_ms = parts.size() == 2 ? 0 : number_at(2);
  if (parts.size() > 3 || !number || !position || !began_ms)
    return Invalid("{} is not a cursor; pass one that came with a checkpoint of the run",
                   Quoted(text));
  return Cursor{*position, *number, static_cast<int64_t>(*began_ms)};
}

std::string Cursor::ToString() const {
  return fmt::format("{}-{}{}", commit_number, position,
                     began_ms > 0 ? fmt::format("-{}", began_ms) : "");
}

}  // namespace tensorkeep::server
