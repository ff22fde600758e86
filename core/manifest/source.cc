#include "core/manifest/source.h"

#include "core/manifest/manifest.h"
#include "core/tensor/cast.h"
#include "core/tensor/dtype.h"
#include "tensorkeep/v1/checkpoint.pb.h"

namespace tensorkeep {
namespace {

template <typename Message>
Selection SelectionIn(const Message& message) {
  Selection from{.blob = message.blob(), .dtype = message.dtype(), .offset = message.offset()};
  if (message.has_box())
    from.box = Box{ToDims(message.box().offset()), ToDims(message.box().shape())};
  return from;
}

StatusOr<Region> ResolveIn(const v1::Blob& blob, const Selection& from,
                           std::optional<uint64_t> size) {
  Region region{.blob = from.blob,
                .dtype = from.dtype == v1::DTYPE_UNSPECIFIED ? blob.dtype() : from.dtype};
  if (region.dtype != blob.dtype() && !(IsCastable(blob.dtype()) && IsCastable(region.dtype))) {
    const DtypeInfo* to = FindDtype(region.dtype);
    return Invalid("{} cannot be cast to {}; casts are between real floating-point types",
                   InfoOf(blob.dtype()).name, to == nullptr ? "an unknown dtype" : to->name);
  }
  TK_ASSIGN_OR_RETURN(region.units, from.box ? UnitsOf(blob, *from.box) : UnitsOf(blob));

  const uint64_t unit = InfoOf(region.dtype).unit_bytes;
  const uint64_t total = region.units.count() * unit;
  const uint64_t wanted = size.value_or(SaturatingSub(total, from.offset));
  if (!FitsWithin(from.offset, wanted, total)) {
    return Invalid("{} bytes from offset {} reach past the {} that there are", wanted, from.offset,
                   total);
  }
  if (from.offset % unit != 0 || wanted % unit != 0) {
    return Invalid("{} bytes from offset {} are not whole units of {} bytes", wanted, from.offset,
                   unit);
  }
  region.first = from.offset / unit;
  region.count = wanted / unit;
  return region;
}

}  // namespace

Selection SelectionOf(const v1::Slice& slice) { return SelectionIn(slice); }
Selection SelectionOf(const v1::FileRange& range) { return SelectionIn(range); }

void SetSlice(const Selection& from, uint64_t size, v1::Slice& slice) {
  slice.set_blob(from.blob);
  if (from.box) {
    slice.mutable_box()->mutable_offset()->Add(from.box->offset.begin(), from.box->offset.end());
    slice.mutable_box()->mutable_shape()->Add(from.box->shape.begin(), from.box->shape.end());
  }
  slice.set_dtype(from.dtype);
  slice.set_offset(from.offset);
  slice.set_size(size);
}

uint64_t Region::bytes() const { return count * InfoOf(dtype).unit_bytes; }

StatusOr<Region> Resolve(const v1::Manifest& manifest, const Selection& from,
                         std::optional<uint64_t> size) {
  if (from.blob >= BlobCount(manifest)) {
    return Invalid("there is no blob {}; the manifest has {}", from.blob, BlobCount(manifest));
  }
  const v1::Blob& blob = BlobAt(manifest, from.blob);
  StatusOr<Region> region = ResolveIn(blob, from, size);
  return region.ok() ? region : Annotate(region.status(), Describe(blob));
}

StatusOr<Region> Resolve(const v1::Manifest& manifest, const v1::Slice& slice) {
  return Resolve(manifest, SelectionOf(slice),
                 slice.has_size() ? std::optional(slice.size()) : std::nullopt);
}

}  // namespace tensorkeep
