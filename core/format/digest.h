// A checkpoint's digest, as docs/stored-format.md defines it. It is built from a sum with one term
// for each chunk, so segments can contribute in any order and a commit needs to read none of them.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/base/hash.h"
#include "core/tensor/box.h"
#include "tensorkeep/v1/manifest.pb.h"

namespace tensorkeep {

// Binds a chunk's checksum to its place within its blob.
Hash HashChunkAtPosition(const Box& shard, uint64_t chunk_in_shard, const Hash& checksum);

class DigestTerms {
 public:
  // Requires a checked manifest.
  explicit DigestTerms(const v1::Manifest& manifest);

  // Returns the term for a chunk of `blob`, or zero for an opaque blob, which the digest does not
  // cover.
  Hash OfChunk(uint32_t blob, const Hash& placed_chunk) const;

  // Returns the digest, given the sum of the terms of all chunks.
  Hash Finish(Hash chunk_terms) const;

  bool covers_anything() const { return covers_anything_; }

 private:
  std::vector<std::optional<Hash>> identities_;
  Hash identity_sum_;
  bool covers_anything_ = false;
};

}  // namespace tensorkeep
