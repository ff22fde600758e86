#include "client/lib/memory_source.h"

#include <algorithm>

#include "core/manifest/manifest.h"
#include "core/manifest/parts.h"
#include "core/tensor/byte_order.h"
#include "core/tensor/dtype.h"

namespace tensorkeep {

class MemorySource::HeldParts final : public Parts {
 public:
  explicit HeldParts(std::span<const Held> held) : held_(held) {}

  std::vector<Part> Find(const Box& /*units*/) override {
    std::vector<Part> parts;
    parts.reserve(held_.size());
    for (const Held& held : held_) parts.push_back({parts.size(), held.units});
    return parts;
  }

  Status Read(uint64_t id, uint64_t offset, MutableBytes into) override {
    CopyBytes(held_[id].bytes.subspan(offset, into.size()), into);
    return OkStatus();
  }

 private:
  const std::span<const Held> held_;
};

const MemorySource::Held* MemorySource::FindExactly(const Region& region) const {
  const std::vector<Held>& parts = blobs_[region.blob];
  const auto found = std::ranges::lower_bound(parts, region.units.offset, {},
                                              [](const Held& held) { return held.units.offset; });
  return found != parts.end() && found->units == region.units ? &*found : nullptr;
}

Status MemorySource::Read(std::span<const Fill> fills, v1::ByteOrder order) const {
  TK_RETURN_IF_ERROR(CheckByteOrder(order));
  for (const auto& [from, into] : fills) {
    TK_ASSIGN_OR_RETURN(const Region region, Resolve(manifest_, from, into.size()));
    const v1::Blob& blob = BlobAt(manifest_, from.blob);
    const Held* const exact = FindExactly(region);
    HeldParts parts(exact != nullptr ? std::span(exact, 1) : blobs_[from.blob]);
    const Status status = ReadRegion(parts, {blob.dtype(), natural_order()}, region, order, into);
    if (!status.ok()) return Annotate(status, Describe(blob));
  }
  return OkStatus();
}

std::optional<Bytes> MemorySource::Borrow(const Selection& from, uint64_t size) const {
  const StatusOr<Region> region = Resolve(manifest_, from, size);
  if (!region.ok() || region->dtype != BlobAt(manifest_, from.blob).dtype()) return std::nullopt;
  const Held* const held = FindExactly(*region);
  if (held == nullptr) return std::nullopt;
  return held->bytes.subspan(from.offset, size);
}

}  // namespace tensorkeep
