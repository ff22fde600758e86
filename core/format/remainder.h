// A checkpoint's remainder: a checksum of what its digest leaves out. That is the state tree, the
// opaque blobs, and the framing of files that hold more than tensors. Two checkpoints are identical
// if their digests and their remainders are equal. Like the digest, it is built from a sum with one
// term for each chunk.
#pragma once

#include <cstdint>
#include <map>
#include <string_view>
#include <vector>

#include "core/base/hash.h"
#include "tensorkeep/v1/manifest.pb.h"

namespace tensorkeep {

// The format of a file that only holds values which another file describes.
inline constexpr std::string_view kDataFormat = "data";

// For each file of the manifest, whether its framing holds something that no blob, view or state
// does, such as metadata, a graph or a pickled object.
std::vector<bool> FindFramingWithContent(const v1::Manifest& manifest);

class RemainderTerms {
 public:
  // Requires a checked manifest, which must outlive this object.
  explicit RemainderTerms(const v1::Manifest& manifest);

  // The term for a chunk of `blob`. It is zero for the blobs that the remainder does not cover.
  Hash OfChunk(uint32_t blob, const Hash& placed_chunk) const;

  // Returns the remainder, given the sum of the terms of all chunks.
  Hash Finish(const Hash& chunk_terms) const;

 private:
  const v1::Manifest& manifest_;
  // The identity of each blob that the remainder covers, by the blob's index.
  std::map<uint32_t, Hash> identities_;
};

}  // namespace tensorkeep
