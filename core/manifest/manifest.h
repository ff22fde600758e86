// Sizes, shapes and names within a manifest that CheckManifest has accepted.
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

// The shape to which boxes refer: for strings and opaque bytes, one dimension of bytes.
Dims AddressableShape(const v1::Blob& blob);

// The size of a tensor of numbers.
uint64_t TensorBytes(v1::Dtype dtype, DimsView shape);

uint64_t BlobBytes(const v1::Blob& blob);

// The size of the blobs' values, without the framing of files.
uint64_t LogicalBytes(const v1::Manifest& manifest);

// `tensor "fc.weight"`, for messages.
std::string Describe(const v1::Blob& blob);

// `"args" (a pickled argparse.Namespace)`. In a set of files, it begins with the file's path.
std::string Describe(const v1::Manifest& manifest, const v1::File& file,
                     const v1::Uninterpreted& thing);

// Where the shard lies, in elements.
Box BoxOf(const v1::Shard& shard);

// A blob is an array of units, which for most dtypes are its elements. This gives the units of a
// box of elements, or of the whole blob; it refuses a box that is out of bounds or cuts a unit.
StatusOr<Box> UnitsOf(const v1::Blob& blob, const Box& elements);
Box UnitsOf(const v1::Blob& blob);

// The shards of each blob, in the manifest's order.
class ShardsByBlob {
 public:
  explicit ShardsByBlob(const v1::Manifest& manifest);

  // Empty for a blob that writer 0 supplies whole.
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
  // Set by ListEntries for the first entry of each blob, which answers for its sizes and counts.
  bool is_owner = false;
};

Entry EntryOf(const v1::Manifest& manifest, uint32_t blob);
Entry EntryOf(const v1::View& view);

// The named blobs, and then the views.
std::vector<Entry> ListEntries(const v1::Manifest& manifest);

}  // namespace tensorkeep
