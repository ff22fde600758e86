#include "server/objects/read_ahead.h"

#include <algorithm>

namespace tensorkeep::server {

void ReadAhead::Expect(const std::string& name, uint64_t offset, uint64_t size) {
  // Reading over a gap this small is quicker than another request.
  constexpr uint64_t kWidestGap = 256 * kKiB;
  if (!objects_.is_remote()) return;
  if (!ranges_.empty()) {
    FetchRange& last = ranges_.back();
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

void ReadAhead::Fetch(FetchRange& range) {
  if (range.fetched.valid()) return;
  range.buffer = PooledBuffer(range.size);
  range.fetched = std::async(std::launch::async, [this, &range]() -> Status {
    TK_ASSIGN_OR_RETURN(const std::unique_ptr<ObjectReader> object, objects_.Open(range.name));
    return object->ReadAt(range.offset, range.buffer.bytes());
  });
}

StatusOr<bool> ReadAhead::Take(const std::string& name, uint64_t offset, MutableBytes into) {
  const auto found = std::ranges::find_if(
      ranges_, [&](const FetchRange& range) { return range.Holds(name, offset, into.size()); });
  if (found == ranges_.end()) return false;
  for (auto passed = found - ranges_.begin(); passed > 0; --passed) ranges_.pop_front();
  for (size_t i = 0; i < std::min(kFetchesInFlight, ranges_.size()); ++i) Fetch(ranges_[i]);

  const FetchRange& range = ranges_.front();
  // A truncated object may still have this part, so let the caller read it directly.
  if (absl::IsOutOfRange(range.fetched.get())) return false;
  TK_RETURN_IF_ERROR(range.fetched.get());
  CopyBytes(range.buffer.bytes().subspan(offset - range.offset, into.size()), into);
  return true;
}

}  // namespace tensorkeep::server
