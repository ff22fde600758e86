#include "server/checkpoints/save/list_chunks.h"

#include <algorithm>

#include "core/manifest/manifest.h"
#include "server/checkpoints/save/uploads.h"
#include "server/checkpoints/state/lookups.h"
#include "server/checkpoints/stored/blob_matcher.h"
#include "server/checkpoints/stored/stored_checkpoint.h"

namespace tensorkeep::server {

namespace {

// Consecutive chunks of one segment. `end` may lie past its last.
struct ChunkRange {
  uint32_t segment;
  uint32_t first;
  uint32_t end;
};

// Finds the chunks of a base that hold the same parts of the same tensors as a writer's shards.
class Counterparts {
 public:
  Counterparts(Store& store, const std::string& base_id, const Layout& base)
      : base_(base), matcher_(store, base_id, base.manifest) {}

  Status Add(const Layout& upload, const Plan::Shard& shard) {
    const v1::Blob& blob = BlobAt(upload.manifest, shard.blob);
    TK_ASSIGN_OR_RETURN(const std::optional<uint32_t> older,
                        matcher_.Find(upload.manifest, shard.blob));
    if (!older) return OkStatus();
    TK_ASSIGN_OR_RETURN(const Box own, UnitsOf(blob, upload.plan.BoxOf(shard)));
    if (own.rank() != UnitsOf(BlobAt(base_.manifest, *older)).rank()) return OkStatus();
    for (const Parts::Part& part : base_.lookup.Find(*older, own)) {
      // Otherwise the two cut the values into different chunks.
      const std::optional<Box> common = Intersect(own, part.units);
      if (!common || !IsContiguousWithin(own, *common) || !IsContiguousWithin(part.units, *common))
        continue;
      const Plan::Shard& held = base_.plan.shards()[part.id];
      const uint64_t unit = held.chunks.bytes / part.units.count();
      const uint64_t start = PositionWithin(part.units, *common) * unit;
      const uint64_t last = held.chunks.ChunkAt(start + common->count() * unit - 1);
      for (uint64_t chunk = held.chunks.ChunkAt(start); chunk <= last; ++chunk)
        addresses_.push_back(base_.plan.Locate({&held, chunk}));
    }
    return OkStatus();
  }

  std::vector<ChunkRange> Ranges() {
    std::ranges::sort(addresses_, {}, [](const Plan::Address& address) {
      return std::pair(address.segment, address.position);
    });
    std::vector<ChunkRange> ranges;
    for (const auto& [segment, position] : addresses_) {
      if (ranges.empty() || ranges.back().segment != segment || ranges.back().end < position)
        ranges.push_back({segment, position, position});
      ranges.back().end = position + 1;
    }
    return ranges;
  }

 private:
  const Layout& base_;
  BlobMatcher matcher_;
  std::vector<Plan::Address> addresses_;
};

std::vector<ChunkRange> AllChunksOf(const CheckpointRow& base) {
  std::vector<ChunkRange> ranges;
  ranges.reserve(base.segment_count);
  for (uint32_t segment = 0; segment < base.segment_count; ++segment)
    ranges.push_back({segment, 0, kMaxSegmentChunks});
  return ranges;
}

StatusOr<std::vector<ChunkRange>> ChunksForWriter(Store& store, StoredCheckpoint& base,
                                                  const CheckpointRow& upload, uint32_t writer) {
  TK_ASSIGN_OR_RETURN(const auto layout, LayoutOfUpload(store, upload));
  // A sole writer may have renamed or moved any tensor.
  const std::span<const Plan::Shard> shards = layout->plan.ShardsOf(writer);
  if (shards.size() == layout->plan.shards().size()) return AllChunksOf(base.row());

  const StatusOr<std::shared_ptr<const Layout>> base_layout = base.GetLayout();
  if (absl::IsDataLoss(base_layout.status())) return std::vector<ChunkRange>();
  TK_RETURN_IF_ERROR(base_layout.status());
  Counterparts counterparts(store, base.row().id, **base_layout);
  for (const Plan::Shard& shard : shards) TK_RETURN_IF_ERROR(counterparts.Add(*layout, shard));
  return counterparts.Ranges();
}

}  // namespace

Status ListChunks(Store& store, const v1::ListChunksRequest& request,
                  Reply<v1::ListChunksResponse> reply) {
  std::optional<CheckpointRow> upload;
  TK_ASSIGN_OR_RETURN(CheckpointRow row, store.catalog().Read([&](Transaction& tx) {
    if (!request.upload_id().empty()) upload = FindCheckpoint(tx, request.upload_id());
    return RequireReadable(tx, request.checkpoint_id());
  }));
  StoredCheckpoint base(store, std::move(row));
  std::vector<ChunkRange> ranges;
  if (request.upload_id().empty()) {
    ranges = AllChunksOf(base.row());
  } else {
    // The caller's rights cover only the base's project.
    if (!upload || upload->project != base.row().project) return NoSuchUpload(request.upload_id());
    TK_ASSIGN_OR_RETURN(ranges, ChunksForWriter(store, base, *upload, request.writer()));
  }
  if (ranges.size() >= base.row().segment_count / 2) TK_RETURN_IF_ERROR(base.LoadAllRows());

  for (const auto& [segment, first, end] : ranges) {
    const StatusOr<const SegmentIndex*> index = base.IndexOf(segment);
    const Status status = base.Report(index.status());
    if (absl::IsDataLoss(status)) continue;
    TK_RETURN_IF_ERROR(status);
    v1::ListChunksResponse response;
    response.set_segment(segment);
    response.set_first_chunk(first);
    for (size_t i = first; i < std::min<size_t>(end, (*index)->chunks.size()); ++i)
      *response.mutable_checksums() += (*index)->chunks[i].checksum.Encode();
    TK_RETURN_IF_ERROR(reply(response));
  }
  return OkStatus();
}

}  // namespace tensorkeep::server
