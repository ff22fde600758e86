#include "core/format/extents.h"

#include <algorithm>
#include <optional>

#include "core/manifest/manifest.h"
#include "core/manifest/parts.h"

namespace tensorkeep {

namespace {

StatusOr<ChunkEntry> FindExtent(const Plan& plan, IndexOfSegment index_of,
                                const Plan::Chunk& chunk) {
  const Plan::Address address = plan.Locate(chunk);
  TK_ASSIGN_OR_RETURN(const SegmentIndex* index, index_of(address.segment));
  if (address.position >= index->chunks.size())
    return Damaged("the index of segment {} is too short", address.segment);
  if (index->chunks[address.position].size != chunk.size())
    return Damaged("the index of segment {} has a chunk of the wrong size", address.segment);
  return index->chunks[address.position];
}

}  // namespace

Status ForEachExtent(const Layout& layout, IndexOfSegment index_of, Region region,
                     absl::FunctionRef<Status(const ExtentRun&)> visit) {
  region.dtype = StoredDtype(BlobAt(layout.manifest, region.blob));
  const auto find_shards = [&](const Box& units) { return layout.lookup.Find(region.blob, units); };
  // A slice of columns takes many short runs from each chunk, which is looked up only once.
  std::optional<uint64_t> last_chunk;
  ChunkEntry extent{};
  return ForEachPartRun(find_shards, region, [&](const PartRun& run) -> Status {
    const Plan::Shard& shard = layout.plan.shards()[run.part];
    for (uint64_t done = 0; done < run.size;) {
      const Plan::Chunk chunk = {&shard, shard.chunks.ChunkAt(run.offset + done)};
      const uint64_t number = shard.first_chunk + chunk.in_shard;
      if (last_chunk != number) {
        TK_ASSIGN_OR_RETURN(extent, FindExtent(layout.plan, index_of, chunk));
        last_chunk = number;
      }
      const uint32_t offset = run.offset + done - shard.chunks.StartOf(chunk.in_shard);
      const uint32_t size = std::min<uint64_t>(run.size - done, extent.size - offset);
      TK_RETURN_IF_ERROR(visit({extent, run.part, number, offset, size, run.position + done}));
      done += size;
    }
    return OkStatus();
  });
}

}  // namespace tensorkeep
