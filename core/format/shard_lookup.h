// Finding the shards that a box touches, without looking at all of a blob's.
#pragma once

#include <cstdint>
#include <vector>

#include "core/format/plan.h"
#include "core/manifest/parts.h"

namespace tensorkeep {

class ShardLookup {
 public:
  // `manifest` and `plan` must outlive the lookup.
  ShardLookup(const v1::Manifest& manifest, const Plan& plan);

  // Returns every shard that intersects `units`, and possibly others. A part's id is its index in
  // the plan's `shards()`.
  std::vector<Parts::Part> Find(uint32_t blob, const Box& units) const;

  // Whether the blob's row-major order alternates between shards.
  bool IsInterleaved(uint32_t blob) const { return blobs_[blob].interleaved; }

 private:
  // A blob's shards are sorted by where they start along the first dimension that is cut.
  struct Placed {
    uint64_t start;
    uint32_t shard;
  };
  struct BlobShards {
    uint32_t begin = 0;  // The blob's shards are [begin, end) of `placed_`.
    uint32_t end = 0;
    uint32_t dimension = 0;
    bool interleaved = false;
    uint64_t longest = 0;  // The greatest length of a shard along `dimension`.
  };

  Box UnitsOfShard(uint32_t shard) const;
  void Sort(const Box& whole, BlobShards& blob);

  const v1::Manifest& manifest_;
  const Plan& plan_;
  std::vector<Placed> placed_;
  std::vector<BlobShards> blobs_;
};

}  // namespace tensorkeep
