// Which chunks go into which segment. The plan is never stored: it follows from the manifest and
// the segment size, so how it is made is part of the stored format.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/base/bytes.h"
#include "core/format/chunking.h"
#include "core/tensor/box.h"
#include "tensorkeep/v1/manifest.pb.h"

namespace tensorkeep {

inline constexpr uint64_t kMaxSegmentBytes = 64 * kMiB;
inline constexpr uint32_t kMaxSegmentChunks = 16384;

class Plan {
 public:
  // A non-empty shard. Chunks are numbered consecutively across shards, in the order of `shards()`.
  struct Shard {
    const v1::Shard* box;  // Null for a blob that is written whole.
    Chunking chunks;       // Cuts the shard's bytes, in the stored dtype.
    uint64_t first_chunk;
    uint32_t blob;

    uint32_t writer() const { return box == nullptr ? 0 : box->writer(); }
  };

  struct Segment {
    uint64_t first_chunk;
    uint64_t bytes;
    uint32_t chunk_count;
    uint32_t writer;
  };

  // Consecutive chunks of a shard, within one segment.
  struct Piece {
    const Shard* shard;
    uint64_t first_in_shard;
    uint64_t chunk_count;
    uint64_t bytes;
  };

  struct Chunk {
    const Shard* shard;
    uint64_t in_shard;

    uint32_t size() const { return shard->chunks.SizeOf(in_shard); }
  };

  struct Address {
    uint32_t segment;
    uint32_t position;
  };

  // The manifest must be checked, and must outlive the plan. `segment_bytes` is from 1 to 64 MiB.
  Plan(const v1::Manifest& manifest, uint64_t segment_bytes);

  const v1::Manifest& manifest() const { return manifest_; }
  std::span<const Shard> shards() const { return shards_; }
  std::span<const Segment> segments() const { return segments_; }

  std::vector<Piece> PiecesOf(uint32_t segment) const;
  std::vector<Chunk> ChunksOf(uint32_t segment) const;
  Address Locate(const Chunk& chunk) const;
  // The reverse of Locate. Returns nothing if the plan has no such chunk.
  std::optional<Chunk> ChunkAt(const Address& address) const;

  // Each writer's shards follow one another, and so do its segments, which are [first, end).
  std::span<const Shard> ShardsOf(uint32_t writer) const;
  std::pair<uint32_t, uint32_t> SegmentsOf(uint32_t writer) const;

  // Returns the shard's box, in elements.
  Box BoxOf(const Shard& shard) const;

 private:
  void Place(Shard& shard, uint64_t segment_bytes);

  const v1::Manifest& manifest_;
  std::vector<Shard> shards_;
  std::vector<Segment> segments_;
};

}  // namespace tensorkeep
