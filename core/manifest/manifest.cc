#include "core/manifest/manifest.h"

#include <numeric>

#include "core/base/bytes.h"
#include "core/base/text.h"
#include "core/tensor/dtype.h"

namespace tensorkeep {
namespace {

// Whether each row is whole units. If not, the blob's units form a single dimension.
bool HasWholeRows(const v1::Blob& blob) {
  const uint32_t per_unit = InfoOf(blob.dtype()).unit_elements;
  return per_unit == 1 || (!blob.shape().empty() && *blob.shape().rbegin() % per_unit == 0);
}

bool IsBytes(const v1::Blob& blob) { return InfoOf(blob.dtype()).kind == DtypeInfo::Kind::kBytes; }

}  // namespace

v1::Dtype StoredDtype(const v1::Blob& blob) {
  return blob.stored_dtype() == v1::DTYPE_UNSPECIFIED ? blob.dtype() : blob.stored_dtype();
}

Dims AddressableShape(const v1::Blob& blob) {
  return IsBytes(blob) ? Dims{blob.size()} : ToDims(blob.shape());
}

uint64_t TensorBytes(v1::Dtype dtype, DimsView shape) {
  const DtypeInfo& info = InfoOf(dtype);
  return DivideUp(Product(shape), info.unit_elements) * info.unit_bytes;
}

uint64_t BlobBytes(const v1::Blob& blob) {
  return TensorBytes(blob.dtype(), AddressableShape(blob));
}

uint64_t LogicalBytes(const v1::Manifest& manifest) {
  uint64_t bytes = 0;
  for (const v1::Blob& blob : manifest.blobs()) {
    if (blob.role() != v1::BLOB_ROLE_FRAMING) bytes += BlobBytes(blob);
  }
  return bytes;
}

std::string Describe(const v1::Blob& blob) {
  if (blob.role() == v1::BLOB_ROLE_FRAMING) return "the framing of " + Quoted(blob.name());
  return (blob.dtype() == v1::DTYPE_OPAQUE ? "blob " : "tensor ") + Quoted(blob.name());
}

std::string Describe(const v1::Manifest& manifest, const v1::File& file,
                     const v1::Uninterpreted& thing) {
  return (manifest.folder() ? file.path() + ": " : "") +
         (thing.name().empty() ? thing.what()
                               : fmt::format("{} ({})", Quoted(thing.name()), thing.what()));
}

Box BoxOf(const v1::Shard& shard) { return {ToDims(shard.offset()), ToDims(shard.shape())}; }

Box UnitsOf(const v1::Blob& blob) {
  const uint32_t per_unit = InfoOf(blob.dtype()).unit_elements;
  Dims shape = AddressableShape(blob);
  if (!HasWholeRows(blob)) return {{0}, {DivideUp(Product(shape), per_unit)}};
  if (per_unit > 1) shape.back() /= per_unit;
  return Box::Whole(shape);
}

StatusOr<Box> UnitsOf(const v1::Blob& blob, const Box& elements) {
  const Box whole = Box::Whole(AddressableShape(blob));
  if (elements.shape.size() != whole.rank() || elements.offset.size() != whole.rank()) {
    return Invalid("the shape is {}, so a box needs {} and as many extents",
                   FormatShape(whole.shape), Counted(whole.rank(), "offset"));
  }
  for (size_t d = 0; d < whole.rank(); ++d) {
    if (!FitsWithin(elements.offset[d], elements.shape[d], whole.shape[d])) {
      return Invalid("the box {} reaches outside the shape {}", elements.ToString(),
                     FormatShape(whole.shape));
    }
  }

  const DtypeInfo& info = InfoOf(blob.dtype());
  const uint64_t per_unit = info.unit_elements;
  if (per_unit == 1) return elements;
  if (elements.count() == 0) return Box::Whole(Dims(UnitsOf(blob).rank(), 0));

  if (HasWholeRows(blob)) {
    if (elements.offset.back() % per_unit == 0 && elements.shape.back() % per_unit == 0) {
      Box units = elements;
      units.offset.back() /= per_unit;
      units.shape.back() /= per_unit;
      return units;
    }
  } else if (IsContiguousWithin(whole, elements)) {
    const uint64_t first = PositionWithin(whole, elements);
    const uint64_t end = first + elements.count();
    if (first % per_unit == 0 && (end % per_unit == 0 || end == whole.count())) {
      return Box{{first / per_unit}, {DivideUp(end - first, per_unit)}};
    }
  }
  return Invalid("the box {} cuts through a group of {} {} values, which share their bytes",
                 elements.ToString(), per_unit, info.name);
}

ShardsByBlob::ShardsByBlob(const v1::Manifest& manifest)
    : shards_(manifest.shards_size()), starts_(BlobCount(manifest) + 1) {
  for (const v1::Shard& shard : manifest.shards()) ++starts_[shard.blob() + 1];
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  std::vector<uint32_t> next = starts_;
  for (const v1::Shard& shard : manifest.shards()) shards_[next[shard.blob()]++] = &shard;
}

Entry EntryOf(const v1::Manifest& manifest, uint32_t blob) {
  const v1::Blob& described = BlobAt(manifest, blob);
  return {described.name(), described.dtype(), ToDims(described.shape()), BlobBytes(described),
          blob};
}

Entry EntryOf(const v1::View& view) {
  const Dims shape = ToDims(view.shape());
  return {view.name(), view.dtype(), shape, TensorBytes(view.dtype(), shape), view.blob(), &view};
}

std::vector<Entry> ListEntries(const v1::Manifest& manifest) {
  std::vector<Entry> entries;
  entries.reserve(manifest.blobs_size() + manifest.views_size());
  for (uint32_t blob = 0; blob < BlobCount(manifest); ++blob) {
    if (BlobAt(manifest, blob).role() == v1::BLOB_ROLE_UNSPECIFIED) {
      entries.push_back(EntryOf(manifest, blob));
    }
  }
  for (const v1::View& view : manifest.views()) entries.push_back(EntryOf(view));
  std::vector<bool> owned(BlobCount(manifest));
  for (Entry& entry : entries) {
    entry.is_owner = !owned[entry.blob];
    owned[entry.blob] = true;
  }
  return entries;
}

}  // namespace tensorkeep
