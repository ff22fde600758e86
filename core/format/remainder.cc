#include "core/format/remainder.h"

#include <algorithm>

#include <absl/container/flat_hash_set.h>

#include "core/format/field_hasher.h"
#include "core/manifest/manifest.h"
#include "core/manifest/state.h"

namespace tensorkeep {
namespace {

// Returns the name of the blob or view that the node refers to, or null for any other node.
const std::string* NameOfLeaf(const v1::Manifest& manifest, const v1::StateNode& node) {
  if (node.has_blob()) return &BlobAt(manifest, node.blob()).name();
  return node.has_view() ? &manifest.views(static_cast<int>(node.view())).name() : nullptr;
}

// Whether the tree is absent, or only maps the tensors' own names to them.
bool StateAddsNothing(const v1::Manifest& manifest) {
  const auto& nodes = manifest.state();
  if (nodes.empty()) return true;
  const bool is_ordered = nodes[0].tagged().tag() == tags::kOrderedDict;
  // The attributes of an ordered dict follow its items, and must be an empty map.
  const int first = is_ordered ? 1 : 0;
  const int end = nodes.size() - first;
  if (first >= end || !nodes[first].has_map() || (is_ordered && !nodes[end].has_map()) ||
      std::cmp_not_equal(2 * nodes[first].map(), end - first - 1)) {
    return false;
  }
  for (int i = first + 1; i < end; i += 2) {
    const std::string* name = NameOfLeaf(manifest, nodes[i + 1]);
    if (name == nullptr || !nodes[i].has_string_value() || nodes[i].string_value() != *name)
      return false;
  }
  return true;
}

// Tensors are hashed by name, so that the order of the manifest's blobs makes no difference.
Hash HashOfState(const v1::Manifest& manifest) {
  Hash sum;
  if (StateAddsNothing(manifest)) return sum;
  for (uint64_t position = 0; const v1::StateNode& node : manifest.state()) {
    const std::string* name = NameOfLeaf(manifest, node);
    sum += FieldHasher()
               .Number(position++)
               .Number(name != nullptr ? 1 : 0)
               .Text(name != nullptr ? *name : node.SerializeAsString())
               .Finish();
  }
  return sum;
}

}  // namespace

std::vector<bool> FindFramingWithContent(const v1::Manifest& manifest) {
  const auto has_uninterpreted = [](const v1::File& file) { return !file.uninterpreted().empty(); };
  // What one file lists as uninterpreted may lie in its data files.
  const bool any_has = std::ranges::any_of(manifest.files(), has_uninterpreted);
  std::vector<bool> has_content;
  for (const v1::File& file : manifest.files()) {
    has_content.push_back(file.has_metadata() || has_uninterpreted(file) ||
                          (any_has && file.format() == kDataFormat));
  }
  return has_content;
}

RemainderTerms::RemainderTerms(const v1::Manifest& manifest) : manifest_(manifest) {
  const std::vector<bool> has_content = FindFramingWithContent(manifest);
  absl::flat_hash_set<uint32_t> covered_framing;
  for (const v1::FileRange& range : manifest.file_ranges()) {
    if (has_content[range.file()]) covered_framing.insert(range.blob());
  }
  for (uint32_t i = 0; i < BlobCount(manifest); ++i) {
    const v1::Blob& blob = BlobAt(manifest, i);
    const bool is_framing = blob.role() == v1::BLOB_ROLE_FRAMING;
    if (blob.dtype() != v1::DTYPE_OPAQUE || (is_framing && !covered_framing.contains(i))) continue;
    // Framing is named after its file, and a file that was pushed by itself may have any name.
    const bool is_named = !is_framing || manifest.folder();
    identities_[i] = FieldHasher()
                         .Number(blob.role())
                         .Text(is_named ? std::string_view(blob.name()) : "")
                         .Text(blob.type_name())
                         .Number(blob.size())
                         .Finish();
  }
}

Hash RemainderTerms::OfChunk(uint32_t blob, const Hash& placed_chunk) const {
  const auto found = identities_.find(blob);
  if (found == identities_.end()) return {};
  return FieldHasher().Checksum(found->second).Checksum(placed_chunk).Finish();
}

Hash RemainderTerms::Finish(const Hash& chunk_terms) const {
  Hash identity_sum;
  for (const auto& [blob, identity] : identities_) identity_sum += identity;
  return FieldHasher()
      .Checksum(HashOfState(manifest_))
      .Checksum(identity_sum)
      .Checksum(chunk_terms)
      .Finish();
}

}  // namespace tensorkeep
