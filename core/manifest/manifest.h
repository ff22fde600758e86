// Sizes, shapes and names within a manifest. These functions require a valid manifest, as that of
// every Source is.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "core/tensor/box.h"
#include "tensorkeep/v1/manifest.pb.h"

namespace tensorkeep {

// Protobuf counts with `int`; indexes here are unsigned.
inline const v1::Blob& BlobAt(const v1::Manifest& manifest, uint32_t index) {
  return manifest.blobs(static_cast<int>(index));
}
inline uint32_t BlobCount(const v1::Manifest& manifest) { return manifest.blobs_size(); }

v1::Dtype StoredDtype(const v1::Blob& blob);

// Returns the shape to which boxes refer. For strings and opaque blobs, that is one dimension of
// bytes.
Dims AddressableShape(const v1::Blob& blob);

// Returns the size in bytes of a numeric tensor.
uint64_t TensorBytes(v1::Dtype dtype, DimsView shape);

uint64_t BlobBytes(const v1::Blob& blob);

// Returns the total size of the blobs' values, excluding the framing of files.
uint64_t LogicalBytes(const v1::Manifest& manifest);

// Describes a blob for a message, as in `tensor "fc.weight"`.
std::string Describe(const v1::Blob& blob);

// Describes an uninterpreted object for a message, as in `"args" (a pickled argparse.Namespace)`.
// If the manifest is of a folder, the text begins with the file's path.
std::string Describe(const v1::Manifest& manifest, const v1::File& file,
                     const v1::Uninterpreted& thing);

// Returns the shard's box, in elements.
Box BoxOf(const v1::Shard& shard);

// A blob is an array of units, which for most dtypes are its elements. UnitsOf converts a box of
// elements, or the whole blob, to a box of units. It refuses a box that is out of bounds or splits
// a unit.
StatusOr<Box> UnitsOf(const v1::Blob& blob, const Box& elements);
Box UnitsOf(const v1::Blob& blob);

// Groups the shards by blob, keeping the manifest's order. The manifest must outlive this object.
class ShardsByBlob {
 public:
  explicit ShardsByBlob(const v1::Manifest& manifest);

  // Returns the blob's shards. There are none if writer 0 supplies the whole blob.
  std::span<const v1::Shard* const> operator[](uint32_t blob) const {
    return std::span(shards_).subspan(starts_[blob], starts_[blob + 1] - starts_[blob]);
  }

 private:
  std::vector<const v1::Shard*> shards_;
  std::vector<uint32_t> starts_;
};

// Something that users ask for by name: a blob, or a view of one. Points into its manifest.
struct Entry {
  std::string_view name;
  v1::Dtype dtype;
  Dims shape;
  uint64_t bytes;
  uint32_t blob;
  const v1::View* view = nullptr;
  // ListEntries sets this on the first entry of each blob, so that totals count the blob only once.
  bool is_owner = false;
};

Entry EntryOf(const v1::Manifest& manifest, uint32_t blob);
Entry EntryOf(const v1::View& view);

// Returns the named blobs, followed by the views.
std::vector<Entry> ListEntries(const v1::Manifest& manifest);

}  // namespace tensorkeep
