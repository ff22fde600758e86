#include "client/formats/io/input_source.h"

#include "core/manifest/parts.h"

namespace tensorkeep::formats {
namespace {

// A blob's extents as Parts. Read converts the values to little-endian.
class ExtentParts final : public Parts {
 public:
  explicit ExtentParts(const BlobLocation& location) : location_(location) {}

  std::vector<Part> Find(const Box& units) override {
    std::vector<Part> parts;
    for (uint64_t id = 0; id < location_.extents.size(); ++id) {
      const Box& box = location_.extents[id].units;
      if (Intersect(box, units)) parts.push_back({id, box});
    }
    return parts;
  }

  Status Read(uint64_t id, uint64_t offset, MutableBytes into) override {
    const BlobLocation::Extent& extent = location_.extents[id];
    TK_RETURN_IF_ERROR(extent.input->ReadAt(extent.offset + offset, into));
    ConvertOrder(location_.dtype, extent.order, kCanonicalOrder, into);
    return OkStatus();
  }

 private:
  const BlobLocation& location_;
};

}  // namespace

Status InputSource::Read(std::span<const Fill> fills, v1::ByteOrder order) const {
  TK_RETURN_IF_ERROR(CheckByteOrder(order));
  for (const auto& [from, into] : fills) {
    TK_ASSIGN_OR_RETURN(const Region region, Resolve(manifest_, from, into.size()));
    const BlobLocation& location = locations_[from.blob];
    ExtentParts parts(location);
    TK_RETURN_IF_ERROR(ReadRegion(parts, {location.dtype, kCanonicalOrder}, region, order, into));
  }
  return OkStatus();
}

}  // namespace tensorkeep::formats
