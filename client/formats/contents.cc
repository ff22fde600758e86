#include "client/formats/contents.h"

#include <utility>

#include "client/formats/uninterpreted.h"
#include "core/base/limits.h"
#include "core/base/text.h"
#include "core/manifest/check.h"
#include "core/manifest/manifest.h"

namespace tensorkeep::formats {

uint64_t SizeInFile(const v1::FileRange& range) {
  return range.has_packing() ? range.packing().size() : range.size();
}

StatusOr<uint32_t> Contents::AddBlob(v1::Blob blob) {
  TK_RETURN_IF_ERROR(CheckBlob(blob));
  locations.push_back({blob.dtype()});
  *manifest.add_blobs() = std::move(blob);
  TK_RETURN_IF_ERROR(CheckManifestCounts(manifest));
  return BlobCount(manifest) - 1;
}

StatusOr<uint32_t> Contents::AddBlob(v1::Blob blob, InputPtr values, v1::ByteOrder order) {
  TK_ASSIGN_OR_RETURN(const uint32_t index, AddBlob(std::move(blob)));
  locations[index].extents = {{std::move(values), 0, order, UnitsOf(BlobAt(manifest, index))}};
  return index;
}

StatusOr<uint32_t> Contents::AddInPlace(v1::Blob blob, uint64_t offset, v1::ByteOrder order) {
  TK_ASSIGN_OR_RETURN(const uint32_t index, AddBlob(std::move(blob), input, order));
  const v1::Blob& added = BlobAt(manifest, index);
  TK_RETURN_IF_ERROR(CheckRoom(*input, offset, BlobBytes(added), Describe(added)));
  locations[index].extents[0].offset = offset;
  Place(index, offset, order);
  return index;
}

Placement& Contents::Place(uint32_t blob, uint64_t offset, v1::ByteOrder order) {
  Placement& placement = placements.emplace_back(Placement{.offset = offset});
  placement.range.set_blob(blob);
  placement.range.set_size(BlobBytes(BlobAt(manifest, blob)));
  placement.range.set_byte_order(order);
  return placement;
}

void Contents::LeaveUninterpreted(std::string_view name, std::string_view what) {
  const auto count = static_cast<uint64_t>(file.uninterpreted_size());
  if (count == kMaxUninterpreted) return;
  const bool is_last = count + 1 == kMaxUninterpreted;
  v1::Uninterpreted& thing = *file.add_uninterpreted();
  // Truncate to a quarter of the limit, since Printable can turn each byte into four.
  thing.set_name(is_last ? "" : Printable(name.substr(0, kMaxNameBytes / 4)));
  thing.set_what(is_last ? std::string(unread::kFurther)
                         : Printable(what.substr(0, kMaxNameBytes / 4)));
}

v1::Blob MakeBlob(std::string_view name, v1::Dtype dtype, DimsView shape) {
  v1::Blob blob;
  blob.set_name(IsUtf8(name) ? std::string(name) : Printable(name));
  blob.set_dtype(dtype);
  blob.mutable_shape()->Add(shape.begin(), shape.end());
  return blob;
}

}  // namespace tensorkeep::formats
