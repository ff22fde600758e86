#include "server/checkpoints/state/cursor.h"

#include "core/base/quantity.h"
#include "core/base/text.h"

namespace tensorkeep::server {

StatusOr<Cursor> Cursor::Parse(std::string_view text) {
  const size_t dash = text.find('-');
  const std::optional<uint64_t> number = ParseUnsigned(text.substr(0, dash));
  const std::optional<uint64_t> position = ParseUnsigned(text.substr(dash + 1));
  if (dash == std::string_view::npos || !number || !position)
    return Invalid("{} is not a cursor; pass one that came with a checkpoint of the run",
                   Quoted(text));
  return Cursor{*position, *number};
}

std::string Cursor::ToString() const { return fmt::format("{}-{}", commit_number, position); }

}  // namespace tensorkeep::server
