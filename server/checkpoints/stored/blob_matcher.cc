#include "server/checkpoints/stored/blob_matcher.h"

#include <absl/container/flat_hash_map.h>

#include "core/manifest/manifest.h"

namespace tensorkeep::server {

namespace {

// Returns "" if the name has only one part.
std::string_view WithoutFirstPart(std::string_view name) {
  const size_t dot = name.find('.');
  return dot == std::string_view::npos ? "" : name.substr(dot + 1);
}

}  // namespace

// The indexes of a checkpoint's blobs, by the hashes of their names and their views' names.
struct BlobMatcher::Names {
  using Index = absl::flat_hash_map<Hash, uint32_t>;

  explicit Names(const v1::Manifest& manifest) {
    for (const v1::View& view : manifest.views()) Add(view.name(), view.blob());
    for (uint32_t blob = 0; blob < BlobCount(manifest); ++blob)
      Add(BlobAt(manifest, blob).name(), blob);
  }

  void Add(std::string_view name, uint32_t blob) {
    whole.emplace(HashOf(AsBytes(name)), blob);
    shortened.emplace(HashOf(AsBytes(WithoutFirstPart(name))), blob);
  }

  uint64_t MemoryBytes() const {
    return (whole.capacity() + shortened.capacity()) * (sizeof(Hash) + 8);
  }

  Index whole;
  Index shortened;
};

StatusOr<std::optional<uint32_t>> BlobMatcher::Find(const v1::Manifest& newer, uint32_t blob) {
  const std::string_view name = BlobAt(newer, blob).name();
  if (blob < BlobCount(older_) && BlobAt(older_, blob).name() == name) return blob;
  if (!names_) {
    TK_ASSIGN_OR_RETURN(names_, store_.cache().Get<Names>("names " + id_, [&] {
      return std::make_shared<const Names>(older_);
    }));
  }
  for (const Names::Index* index : {&names_->whole, &names_->shortened}) {
    std::string_view rest = name;
    do {
      if (const auto found = index->find(HashOf(AsBytes(rest))); found != index->end())
        return found->second;
      rest = WithoutFirstPart(rest);
    } while (!rest.empty());
  }
  return std::nullopt;
}

}  // namespace tensorkeep::server
