// A checkpoint's chunks, as the parts of its blobs.
#pragma once

#include <algorithm>
#include <array>

#include "core/manifest/manifest.h"
#include "core/tensor/dtype.h"
#include "server/checkpoints/stored/stored_checkpoint.h"

namespace tensorkeep::server {

// Of one blob at a time. For one thread.
class StoredShards final : public Parts {
 public:
  StoredShards(StoredCheckpoint& checkpoint, const Layout& layout)
      : checkpoint_(checkpoint), layout_(layout) {}

  void Select(uint32_t blob) { blob_ = blob; }

  std::vector<Part> Find(const Box& units) override { return layout_.lookup.Find(blob_, units); }

  Status Read(uint64_t id, uint64_t offset, MutableBytes into) override {
    const Plan::Shard& shard = layout_.plan.shards()[id];
    while (!into.empty()) {
      const Plan::Chunk chunk = {&shard, offset / shard.chunk_bytes};
      const uint64_t skip = offset % shard.chunk_bytes;
      const MutableBytes part = into.first(std::min<uint64_t>(into.size(), chunk.size() - skip));
      if (part.size() == chunk.size()) {
        TK_ASSIGN_OR_RETURN(const Hash checksum, Load(chunk, part));
        last_whole_ = {part, checksum};
      } else {
        TK_ASSIGN_OR_RETURN(const Bytes whole, Cached(id, chunk));
        CopyBytes(whole.subspan(skip, part.size()), part);
      }
      offset += part.size();
      into = into.subspan(part.size());
    }
    return OkStatus();
  }

  // Announces the chunks that hold a region, in the order in which ReadRegion will want them.
  Status Expect(const Region& region) {
    const uint64_t unit = InfoOf(StoredDtype(BlobAt(layout_.manifest, region.blob))).unit_bytes;
    for (const Box& piece : SplitRange(region.units, region.first, region.count)) {
      for (const Part& part : layout_.lookup.Find(region.blob, piece)) {
        const std::optional<Box> common = Intersect(part.units, piece);
        if (!common) continue;
        const Box last = SplitRange(*common, common->count() - 1, 1).front();
        TK_RETURN_IF_ERROR(ExpectRange(layout_.plan.shards()[part.id],
                                       PositionWithin(part.units, *common) * unit,
                                       PositionWithin(part.units, last) * unit));
      }
    }
    return OkStatus();
  }

  // The stored checksum, if `bytes` is just where the last Read put one whole chunk.
  std::optional<Hash> TakeChecksumOf(Bytes bytes) {
    const auto [where, checksum] = std::exchange(last_whole_, {});
    return where.data() == bytes.data() && where.size() == bytes.size() ? std::optional(checksum)
                                                                        : std::nullopt;
  }

 private:
  struct CacheSlot {
    std::optional<uint64_t> chunk;
    PooledBuffer buffer;
  };

  StatusOr<ChunkEntry> EntryOf(const Plan::Chunk& chunk) {
    const Plan::Address address = layout_.plan.Locate(chunk);
    TK_ASSIGN_OR_RETURN(const SegmentIndex* index, checkpoint_.IndexOf(address.segment));
    if (address.position >= index->chunks.size())
      return Damaged("the index of segment {} is too short", address.segment);
    return index->chunks[address.position];
  }

  // From one byte of a shard to another, both included.
  Status ExpectRange(const Plan::Shard& shard, uint64_t first, uint64_t last) {
    for (uint64_t i = first / shard.chunk_bytes; i <= last / shard.chunk_bytes; ++i) {
      TK_ASSIGN_OR_RETURN(const ChunkEntry entry, EntryOf({&shard, i}));
      checkpoint_.Expect(entry);
    }
    return OkStatus();
  }

  StatusOr<Hash> Load(const Plan::Chunk& chunk, MutableBytes into) {
    TK_ASSIGN_OR_RETURN(const ChunkEntry entry, EntryOf(chunk));
    TK_RETURN_IF_ERROR(checkpoint_.ReadChunk(entry, into));
    return entry.checksum;
  }

  // A chunk can be checked only whole, so one that is wanted in part is kept for its other parts.
  StatusOr<Bytes> Cached(uint64_t shard, const Plan::Chunk& chunk) {
    CacheSlot& slot = cache_[shard % cache_.size()];
    const uint64_t number = chunk.shard->first_chunk + chunk.in_shard;
    if (slot.chunk != number) {
      slot = {};
      slot.buffer = PooledBuffer(chunk.size());
      TK_RETURN_IF_ERROR(Load(chunk, slot.buffer.bytes()).status());
      slot.chunk = number;
    }
    return slot.buffer.bytes();
  }

  StoredCheckpoint& checkpoint_;
  const Layout& layout_;

  uint32_t blob_ = 0;
  std::array<CacheSlot, 7> cache_;  // A prime number, since shard ids step regularly.
  std::pair<Bytes, Hash> last_whole_;
};

}  // namespace tensorkeep::server
