#include "core/format/plan.h"

#include <algorithm>

#include "core/manifest/manifest.h"
#include "core/tensor/dtype.h"

namespace tensorkeep {

Plan::Plan(const v1::Manifest& manifest, uint64_t segment_bytes) : manifest_(manifest) {
  const ShardsByBlob boxes(manifest);
  for (uint32_t blob = 0; blob < BlobCount(manifest); ++blob) {
    const v1::Dtype dtype = StoredDtype(BlobAt(manifest, blob));
    const auto add = [&](const v1::Shard* box) {
      Shard shard{.box = box, .blob = blob};
      shard.chunks = {TensorBytes(dtype, BoxOf(shard).shape), ChunkBytes(dtype)};
      if (shard.chunks.bytes > 0) shards_.push_back(shard);
    };
    if (boxes[blob].empty()) add(nullptr);
    for (const v1::Shard* box : boxes[blob]) add(box);
  }
  std::ranges::stable_sort(shards_, {}, &Shard::writer);
  for (Shard& shard : shards_) Place(shard, segment_bytes);
}

void Plan::Place(Shard& shard, uint64_t segment_bytes) {
  shard.first_chunk =
      segments_.empty() ? 0 : segments_.back().first_chunk + segments_.back().chunk_count;
  for (uint64_t chunk = 0; chunk < shard.chunks.count();) {
    const uint32_t size = shard.chunks.SizeOf(chunk);
    if (segments_.empty() || segments_.back().writer != shard.writer() ||
        segments_.back().chunk_count == kMaxSegmentChunks ||
        segments_.back().bytes + size > segment_bytes) {
      segments_.push_back({.first_chunk = shard.first_chunk + chunk, .writer = shard.writer()});
    }
    // Add as many full chunks as fit in one step. The shard's last chunk may be smaller, so it
    // takes a step of its own.
    Segment& segment = segments_.back();
    const uint64_t count = std::min<uint64_t>(
        {(segment_bytes - segment.bytes) / size, kMaxSegmentChunks - segment.chunk_count,
         std::max<uint64_t>(1, shard.chunks.count() - 1 - chunk)});
    segment.bytes += count * size;
    segment.chunk_count += count;
    chunk += count;
  }
}

std::vector<Plan::Piece> Plan::PiecesOf(uint32_t segment) const {
  uint64_t chunk = segments_[segment].first_chunk;
  const uint64_t end = chunk + segments_[segment].chunk_count;
  std::vector<Piece> pieces;
  for (auto shard = std::ranges::upper_bound(shards_, chunk, {}, &Shard::first_chunk) - 1;
       chunk < end; ++shard) {
    const uint64_t first = chunk - shard->first_chunk;
    const uint64_t count = std::min(end - chunk, shard->chunks.count() - first);
    const uint64_t bytes = shard->chunks.StartOf(first + count) - shard->chunks.StartOf(first);
    pieces.push_back({&*shard, first, count, bytes});
    chunk += count;
  }
  return pieces;
}

std::vector<Plan::Chunk> Plan::ChunksOf(uint32_t segment) const {
  std::vector<Chunk> chunks;
  for (const Piece& piece : PiecesOf(segment)) {
    for (uint64_t i = 0; i < piece.chunk_count; ++i)
      chunks.push_back({piece.shard, piece.first_in_shard + i});
  }
  return chunks;
}

Plan::Address Plan::Locate(const Chunk& chunk) const {
  const uint64_t number = chunk.shard->first_chunk + chunk.in_shard;
  const auto segment = std::ranges::upper_bound(segments_, number, {}, &Segment::first_chunk) - 1;
  return {static_cast<uint32_t>(segment - segments_.begin()),
          static_cast<uint32_t>(number - segment->first_chunk)};
}

std::optional<Plan::Chunk> Plan::ChunkAt(const Address& address) const {
  if (address.segment >= segments_.size() ||
      address.position >= segments_[address.segment].chunk_count)
    return std::nullopt;
  const uint64_t number = segments_[address.segment].first_chunk + address.position;
  const auto shard = std::ranges::upper_bound(shards_, number, {}, &Shard::first_chunk) - 1;
  return Chunk{&*shard, number - shard->first_chunk};
}

std::span<const Plan::Shard> Plan::ShardsOf(uint32_t writer) const {
  const auto own = std::ranges::equal_range(shards_, writer, {}, &Shard::writer);
  return {own.begin(), own.end()};
}

std::pair<uint32_t, uint32_t> Plan::SegmentsOf(uint32_t writer) const {
  const auto own = std::ranges::equal_range(segments_, writer, {}, &Segment::writer);
  return {own.begin() - segments_.begin(), own.end() - segments_.begin()};
}

Box Plan::BoxOf(const Shard& shard) const {
  return shard.box != nullptr ? tensorkeep::BoxOf(*shard.box)
                              : Box::Whole(AddressableShape(BlobAt(manifest_, shard.blob)));
}

}  // namespace tensorkeep
