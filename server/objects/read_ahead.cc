#include "server/objects/read_ahead.h"

#include <algorithm>

namespace tensorkeep::server {

void ReadAhead::Expect(const std::string& name, uint64_t offset, uint64_t size) {
  // Reading over a gap this small is quicker than another request.
  constexpr uint64_t kWidestGap = 256 * kKiB;
  if (!objects_.is_remote()) return;
  if (!ranges_.empty()) {
    Range& last = ranges_.back();
    if (last.Holds(name, offset, size)) return;
    const bool follows = last.name == name && offset >= last.offset &&
                         offset <= last.offset + last.size + kWidestGap;
    if (follows && !last.fetched.valid() && offset + size - last.offset <= kFetchBytes) {
      last.size = offset + size - last.offset;
      return;
    }
  }
  ranges_.push_back({name, offset, size});
}

void ReadAhead::Fetch(Range& range) {
  if (range.fetched.valid()) return;
  range.fetched = std::async(std::launch::async, [this, &range]() -> Status {
    if (cache_ != nullptr) {
      TK_ASSIGN_OR_RETURN(range.pieces, cache_->Read(range.name, range.offset, range.size));
    } else {
      TK_ASSIGN_OR_RETURN(range.pieces.emplace_back(),
                          FetchRange(objects_, range.name, range.offset, range.size));
    }
    return OkStatus();
  });
}

StatusOr<bool> ReadAhead::Take(const std::string& name, uint64_t offset, MutableBytes into) {
  const auto found = std::ranges::find_if(
      ranges_, [&](const Range& range) { return range.Holds(name, offset, into.size()); });
  if (found == ranges_.end()) return false;
  for (auto passed = found - ranges_.begin(); passed > 0; --passed) ranges_.pop_front();
  for (size_t i = 0; i < std::min(kFetchesInFlight, ranges_.size()); ++i) Fetch(ranges_[i]);

  const Range& range = ranges_.front();
  // A truncated object may still have this part, so let the caller read it directly.
  if (absl::IsOutOfRange(range.fetched.get())) return false;
  TK_RETURN_IF_ERROR(range.fetched.get());
  uint64_t skipped = offset - range.offset;
  for (const SharedBytes& piece : range.pieces) {
    const Bytes rest = piece.bytes.subspan(std::min<uint64_t>(skipped, piece.bytes.size()));
    const Bytes wanted = rest.first(std::min(rest.size(), into.size()));
    CopyBytes(wanted, into);
    into = into.subspan(wanted.size());
    skipped = SaturatingSub(skipped, piece.bytes.size());
  }
  return true;
}

}  // namespace tensorkeep::server
