#include "core/format/planned_segment.h"

#include "core/base/limits.h"
#include "core/manifest/manifest.h"

namespace tensorkeep {

void DescribeSegment(const Plan& plan, uint32_t number, v1::Segment& segment) {
  segment.set_number(number);
  segment.set_writer(plan.segments()[number].writer);
  for (const Plan::Piece& piece : plan.PiecesOf(number)) {
    const Plan::Shard& shard = *piece.shard;
    Selection from{.blob = shard.blob,
                   .dtype = StoredDtype(BlobAt(plan.manifest(), shard.blob)),
                   .offset = shard.chunks.StartOf(piece.first_in_shard)};
    if (shard.box != nullptr) from.box = plan.BoxOf(shard);
    v1::Piece& described = *segment.add_pieces();
    SetSlice(from, piece.bytes, *described.mutable_slice());
    described.set_chunk_size(shard.chunks.chunk_bytes);
  }
}

StatusOr<std::vector<PlannedChunk>> ChunksOf(const v1::Segment& segment) {
  std::vector<PlannedChunk> chunks;
  for (const v1::Piece& piece : segment.pieces()) {
    if (piece.chunk_size() == 0 || piece.chunk_size() > kMaxChunkBytes) {
      return Error(StatusCode::kInternal, "the server planned chunks of {} bytes",
                   piece.chunk_size());
    }
    const Selection from = SelectionOf(piece.slice());
    const Chunking cut = {piece.slice().size(), piece.chunk_size()};
    for (uint64_t i = 0; i < cut.count(); ++i)
      chunks.push_back({from.Advanced(cut.StartOf(i)), cut.SizeOf(i)});
  }
  return chunks;
}

uint64_t BytesOf(const v1::Segment& segment) {
  uint64_t bytes = 0;
  for (const v1::Piece& piece : segment.pieces()) bytes += piece.slice().size();
  return bytes;
}

}  // namespace tensorkeep
