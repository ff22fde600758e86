#include "core/format/chunk_decoder.h"

#include "core/base/limits.h"

namespace tensorkeep {

StatusOr<bool> ChunkDecoder::Read(const ChunkEntry& chunk,
                                  absl::FunctionRef<Status(MutableBytes)> read_stored,
                                  MutableBytes into) {
  if (chunk.codec == Codec::kRaw) {
    TK_RETURN_IF_ERROR(read_stored(into));
  } else {
    if (!planes_) {
      planes_.emplace();
      encoded_ = PooledBuffer(kMaxChunkBytes);
    }
    const MutableBytes stored = encoded_.bytes().first(chunk.stored_size);
    TK_RETURN_IF_ERROR(read_stored(stored));
    if (!planes_->Decode(stored, into).ok()) return false;
  }
  return HashOf(into) == chunk.checksum;
}

}  // namespace tensorkeep
