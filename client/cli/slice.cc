#include "client/cli/slice.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "core/base/text.h"

namespace tensorkeep::cli {
namespace {

// Parses an index. A negative one counts from the end.
std::optional<int64_t> ParsePosition(absl::string_view text, int64_t extent,
                                     std::optional<int64_t> if_empty) {
  int64_t position = 0;
  if (absl::StripAsciiWhitespace(text).empty()) return if_empty;
  if (!absl::SimpleAtoi(text, &position)) return std::nullopt;
  return position < 0 ? position + extent : position;
}

}  // namespace

StatusOr<Box> ParseSlice(std::string_view text, DimsView shape) {
  absl::string_view rest = absl::StripAsciiWhitespace({text.data(), text.size()});
  if (absl::ConsumePrefix(&rest, "[")) absl::ConsumeSuffix(&rest, "]");
  const std::vector<std::string> ranges = absl::StrSplit(absl::StripSuffix(rest, ","), ',');
  if (ranges.size() > shape.size()) {
    return Invalid("the slice {} has more dimensions than the shape {}", Quoted(text),
                   FormatShape(shape));
  }

  Box box = Box::Whole(shape);
  for (size_t d = 0; d < ranges.size(); ++d) {
    const auto extent = static_cast<int64_t>(shape[d]);
    const std::vector<absl::string_view> ends = absl::StrSplit(ranges[d], ':');
    const bool is_index = ends.size() == 1;
    const std::optional<int64_t> begin =
        ParsePosition(ends[0], extent, is_index ? std::nullopt : std::optional<int64_t>(0));
    const std::optional<int64_t> last = is_index ? begin : ParsePosition(ends[1], extent, extent);
    if (!begin || !last || ends.size() > 2) {
      return Invalid("{} is neither an index nor BEGIN:END, as in 0:4,:; there are no steps",
                     Quoted(ranges[d]));
    }
    if (*begin < 0 || *last < *begin || *last > extent - (is_index ? 1 : 0)) {
      return Invalid("{} is not within dimension {} of the shape {}", Quoted(ranges[d]), d,
                     FormatShape(shape));
    }
    box.offset[d] = *begin;
    box.shape[d] = is_index ? 1 : *last - *begin;
  }
  return box;
}

}  // namespace tensorkeep::cli
