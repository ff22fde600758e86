// Maps slices of tensors to the extents that store them.
#pragma once

#include <cstdint>

#include <absl/functional/function_ref.h>

#include "core/format/index.h"
#include "core/format/layout.h"
#include "core/manifest/source.h"

namespace tensorkeep {

// A run of bytes that a region takes from one stored chunk.
struct ExtentRun {
  // Where the chunk's stored bytes lie, and their checksum.
  const ChunkEntry& extent;
  // The chunk's shard, as an index into the plan's `shards()`, and its number in the whole plan.
  uint64_t shard;
  uint64_t chunk;
  // The run's offset and size within the chunk's canonical bytes.
  uint32_t offset;
  uint32_t size;
  // The run's offset within the region's bytes, counted in the blob's stored dtype.
  uint64_t position;

  bool is_whole_chunk() const { return size == extent.size; }
};

// Returns a segment's index, which must stay valid until the next call.
using IndexOfSegment = absl::FunctionRef<StatusOr<const SegmentIndex*>(uint32_t segment)>;

// Visits runs that cover the region exactly once, a shard at a time. The region's dtype is ignored.
// Returns DATA_LOSS if an index disagrees with the plan.
Status ForEachExtent(const Layout& layout, IndexOfSegment index_of, Region region,
                     absl::FunctionRef<Status(const ExtentRun&)> visit);

}  // namespace tensorkeep
