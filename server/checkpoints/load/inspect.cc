#include "server/checkpoints/load/inspect.h"

#include "core/manifest/manifest.h"
#include "server/checkpoints/stored/stored_checkpoint.h"
#include "server/segments/object_io.h"

namespace tensorkeep::server {
namespace {

struct BlobTotals {
  uint64_t stored_bytes = 0;
  NonFinite non_finite;
  Hash values;
};

Status AddToTotals(Store& store, const Plan& plan, const SegmentRow& segment,
                   std::vector<BlobTotals>& blobs) {
  TK_ASSIGN_OR_RETURN(const SegmentIndex index, ReadIndex(store.objects(), LocationOf(segment)));
  const std::vector<Plan::Chunk> planned = plan.ChunksOf(segment.number);
  for (size_t i = 0; i < std::min(planned.size(), index.chunks.size()); ++i) {
    const ChunkEntry& chunk = index.chunks[i];
    BlobTotals& blob = blobs[planned[i].shard->blob];
    blob.stored_bytes +=
        SegmentIndex::kEntryBytes + (chunk.holder == segment.object ? chunk.stored_size : 0);
    if (chunk.link) blob.stored_bytes += SegmentIndex::kLinkBytes;
    blob.non_finite += chunk.non_finite;
    blob.values +=
        HashChunkAtPosition(plan.BoxOf(*planned[i].shard), planned[i].in_shard, chunk.checksum);
  }
  return OkStatus();
}

}  // namespace

Status Inspect(Store& store, const v1::InspectRequest& request, Reply<v1::InspectResponse> reply) {
  TK_ASSIGN_OR_RETURN(StoredCheckpoint checkpoint,
                      StoredCheckpoint::Find(store, request.checkpoint_id()));
  TK_ASSIGN_OR_RETURN(const std::vector<SegmentRow> segments, checkpoint.Segments());
  TK_ASSIGN_OR_RETURN(const auto layout, checkpoint.GetLayout());
  std::vector<BlobTotals> blobs(BlobCount(layout->manifest));
  for (const SegmentRow& segment : segments) {
    TK_RETURN_IF_ERROR(checkpoint.Report(AddToTotals(store, layout->plan, segment, blobs)));
  }

  Pager pager(reply);
  for (uint32_t index = 0; index < blobs.size(); ++index) {
    const BlobTotals& blob = blobs[index];
    if (request.non_finite_only() && blob.non_finite == NonFinite()) continue;
    v1::BlobStats& stats = *pager.page().add_blobs();
    stats.set_name(BlobAt(layout->manifest, index).name());
    stats.set_stored_bytes(blob.stored_bytes);
    stats.set_nan_count(blob.non_finite.nan);
    stats.set_inf_count(blob.non_finite.inf);
    stats.set_values_checksum(blob.values.Encode());
    TK_RETURN_IF_ERROR(pager.Added(stats));
  }
  return pager.Send();
}

}  // namespace tensorkeep::server
