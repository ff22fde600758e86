#include "core/format/shard_lookup.h"

#include <algorithm>

#include "core/manifest/manifest.h"

namespace tensorkeep {

ShardLookup::ShardLookup(const v1::Manifest& manifest, const Plan& plan)
    : manifest_(manifest), plan_(plan), placed_(plan.shards().size()), blobs_(BlobCount(manifest)) {
  for (const Plan::Shard& shard : plan.shards()) ++blobs_[shard.blob].end;
  uint32_t next = 0;
  for (BlobShards& blob : blobs_) {
    blob.begin = next;
    next += std::exchange(blob.end, next);
  }
  for (uint32_t i = 0; i < plan.shards().size(); ++i)
    placed_[blobs_[plan.shards()[i].blob].end++].shard = i;

  for (uint32_t i = 0; i < blobs_.size(); ++i) {
    if (blobs_[i].end - blobs_[i].begin > 1) Sort(UnitsOf(BlobAt(manifest, i)), blobs_[i]);
  }
}

void ShardLookup::Sort(const Box& whole, BlobShards& blob) {
  const std::span<Placed> shards = std::span(placed_).subspan(blob.begin, blob.end - blob.begin);
  const Box first = UnitsOfShard(shards[0].shard);
  blob.dimension = std::ranges::mismatch(first.shape, whole.shape).in1 - first.shape.begin();
  for (Placed& placed : shards) {
    const Box units = UnitsOfShard(placed.shard);
    placed.start = units.offset[blob.dimension];
    blob.longest = std::max(blob.longest, units.shape[blob.dimension]);
    blob.interleaved |= !IsContiguousWithin(whole, units);
  }
  std::ranges::sort(shards, {}, &Placed::start);
}

Box ShardLookup::UnitsOfShard(uint32_t shard) const {
  const Plan::Shard& planned = plan_.shards()[shard];
  return *UnitsOf(BlobAt(manifest_, planned.blob), plan_.BoxOf(planned));
}

std::vector<Parts::Part> ShardLookup::Find(uint32_t blob, const Box& units) const {
  const BlobShards& sorted = blobs_[blob];
  std::span<const Placed> shards =
      std::span(placed_).subspan(sorted.begin, sorted.end - sorted.begin);
  if (shards.size() > 1) {
    const uint64_t start = units.offset[sorted.dimension];
    const uint64_t end = start + units.shape[sorted.dimension];
    shards = {std::ranges::lower_bound(shards, SaturatingSub(start + 1, sorted.longest), {},
                                       &Placed::start),
              std::ranges::lower_bound(shards, end, {}, &Placed::start)};
  }
  std::vector<Parts::Part> parts;
  for (const Placed& placed : shards) parts.push_back({placed.shard, UnitsOfShard(placed.shard)});
  return parts;
}

}  // namespace tensorkeep
