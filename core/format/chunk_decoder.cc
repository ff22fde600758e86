#include "core/format/chunk_decoder.h"

#include "core/base/limits.h"

namespace tensorkeep {

Status ChunkDecoder::Decode(Codec codec, Bytes stored, MutableBytes into) {
  if (codec == Codec::kDelta) return (deltas_ ? *deltas_ : deltas_.emplace()).Apply(stored, into);
  return (planes_ ? *planes_ : planes_.emplace()).Decode(stored, into);
}

StatusOr<bool> ChunkDecoder::Read(const ChunkEntry& chunk, ChunkSource source,
                                  absl::FunctionRef<Status(MutableBytes)> read_stored,
                                  MutableBytes into) {
  if (chunk.codec == Codec::kRaw && source == ChunkSource::kMemory) {
    TK_ASSIGN_OR_RETURN(const Hash found, FillAndHash(std::span(&into, 1), read_stored));
    return found == chunk.checksum;
  }
  if (chunk.codec == Codec::kRaw) {
    TK_RETURN_IF_ERROR(read_stored(into));
  } else {
    if (encoded_.bytes().empty()) encoded_ = PooledBuffer(kMaxChunkBytes);
    const MutableBytes stored = encoded_.bytes().first(chunk.stored_size);
    TK_RETURN_IF_ERROR(read_stored(stored));
    if (!Decode(chunk.codec, stored, into).ok()) return false;
  }
  return HashOf(into) == chunk.checksum;
}

}  // namespace tensorkeep
