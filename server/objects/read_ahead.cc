#include "server/objects/read_ahead.h"

#include <algorithm>

namespace tensorkeep::server {

void ReadAhead::Expect(const std::string& name, uint64_t offset, uint64_t size) {
  // Reading over a gap this small is quicker than another request.
  constexpr uint64_t kWidestGap = 256 * kKiB;
  if (!objects_.is_remote()) return;
  if (!extents_.empty()) {
    Extent& last = extents_.back();
    if (last.Holds(name, offset, size)) return;
    const bool follows = last.name == name && offset >= last.offset &&
                         offset <= last.offset + last.size + kWidestGap;
    if (follows && !last.fetched.valid() && offset + size - last.offset <= kExtentBytes) {
      last.size = offset + size - last.offset;
      return;
    }
  }
  extents_.push_back({name, offset, size});
}

void ReadAhead::Fetch(Extent& extent) {
  if (extent.fetched.valid()) return;
  extent.buffer = PooledBuffer(extent.size);
  extent.fetched = std::async(std::launch::async, [this, &extent]() -> Status {
    TK_ASSIGN_OR_RETURN(const std::unique_ptr<ObjectReader> object, objects_.Open(extent.name));
    return object->ReadAt(extent.offset, extent.buffer.bytes());
  });
}

StatusOr<bool> ReadAhead::Take(const std::string& name, uint64_t offset, MutableBytes into) {
  const auto found = std::ranges::find_if(
      extents_, [&](const Extent& extent) { return extent.Holds(name, offset, into.size()); });
  if (found == extents_.end()) return false;
  for (auto passed = found - extents_.begin(); passed > 0; --passed) extents_.pop_front();
  for (size_t i = 0; i < std::min(kExtentsInFlight, extents_.size()); ++i) Fetch(extents_[i]);

  const Extent& extent = extents_.front();
  // A truncated object may still have this part, so let the caller read it directly.
  if (absl::IsOutOfRange(extent.fetched.get())) return false;
  TK_RETURN_IF_ERROR(extent.fetched.get());
  CopyBytes(extent.buffer.bytes().subspan(offset - extent.offset, into.size()), into);
  return true;
}

}  // namespace tensorkeep::server
