#include "core/format/digest.h"

#include "core/format/field_hasher.h"
#include "core/manifest/manifest.h"
#include "core/manifest/view.h"

namespace tensorkeep {
namespace {

Hash HashOfView(const v1::View& view) {
  return FieldHasher()
      .Text(view.name())
      .Number(view.dtype())
      .Number(view.offset())
      .Numbers(ToDims(view.shape()))
      .Numbers(StridesOf(view))
      .Number((view.conj() ? 1 : 0) + (view.neg() ? 2 : 0))
      .Finish();
}

}  // namespace

Hash HashChunkAtPosition(const Box& shard, uint64_t chunk_in_shard, const Hash& checksum) {
  return FieldHasher()
      .Numbers(shard.offset)
      .Numbers(shard.shape)
      .Number(chunk_in_shard)
      .Checksum(checksum)
      .Finish();
}

DigestTerms::DigestTerms(const v1::Manifest& manifest) : identities_(BlobCount(manifest)) {
  std::vector<Hash> views(BlobCount(manifest));
  for (const v1::View& view : manifest.views()) views[view.blob()] += HashOfView(view);

  for (uint32_t i = 0; i < BlobCount(manifest); ++i) {
    const v1::Blob& blob = BlobAt(manifest, i);
    if (blob.dtype() == v1::DTYPE_OPAQUE) continue;
    const bool named = blob.role() == v1::BLOB_ROLE_UNSPECIFIED;
    const Hash identity = FieldHasher()
                              .Number(blob.role())
                              .Text(named ? std::string_view(blob.name()) : "")
                              .Number(blob.dtype())
                              .Number(StoredDtype(blob))
                              .Numbers(ToDims(blob.shape()))
                              .Checksum(views[i])
                              .Finish();
    identities_[i] = identity;
    identity_sum_ += identity;
    covers_anything_ = true;
  }
}

Hash DigestTerms::OfChunk(uint32_t blob, const Hash& placed_chunk) const {
  const std::optional<Hash>& identity = identities_[blob];
  return identity ? FieldHasher().Checksum(*identity).Checksum(placed_chunk).Finish() : Hash();
}

Hash DigestTerms::Finish(Hash chunk_terms) const {
  return FieldHasher().Checksum(identity_sum_).Checksum(chunk_terms).Finish();
}

}  // namespace tensorkeep
