#include "server/checkpoints/stored/blob_matcher.h"

#include <absl/container/flat_hash_map.h>

#include "core/manifest/manifest.h"

namespace tensorkeep::server {

// The indexes of a checkpoint's blobs, by the hashes of their names and their views' names.
struct BlobMatcher::Names {
  explicit Names(const v1::Manifest& manifest) {
    for (const v1::View& view : manifest.views())
      blobs.emplace(HashOf(AsBytes(view.name())), view.blob());
    for (uint32_t blob = 0; blob < BlobCount(manifest); ++blob)
      blobs.emplace(HashOf(AsBytes(BlobAt(manifest, blob).name())), blob);
  }

  uint64_t MemoryBytes() const { return blobs.capacity() * (sizeof(Hash) + 8); }

  absl::flat_hash_map<Hash, uint32_t> blobs;
};

StatusOr<std::optional<uint32_t>> BlobMatcher::Find(const v1::Manifest& newer, uint32_t blob) {
  std::string_view name = BlobAt(newer, blob).name();
  if (blob < BlobCount(older_) && BlobAt(older_, blob).name() == name) return blob;
  if (!names_) {
    TK_ASSIGN_OR_RETURN(names_, store_.cache().Get<Names>("names " + id_, [&] {
      return std::make_shared<const Names>(older_);
    }));
  }
  while (true) {
    if (const auto found = names_->blobs.find(HashOf(AsBytes(name))); found != names_->blobs.end())
      return found->second;
    const size_t dot = name.find('.');
    if (dot == std::string_view::npos) return std::nullopt;
    name.remove_prefix(dot + 1);
  }
}

}  // namespace tensorkeep::server
