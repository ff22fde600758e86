#include "server/checkpoints/stored/new_inf.h"

#include <algorithm>
#include <map>

#include "core/manifest/manifest.h"
#include "server/checkpoints/stored/stored_checkpoint.h"
#include "server/segments/object_io.h"

namespace tensorkeep::server {
namespace {

struct InfCount {
  uint64_t elements = 0;
  uint64_t inf = 0;
};

// A blob's name, and how many earlier blobs have that name. The storages of different files in one
// folder may share a name.
using BlobKey = std::pair<std::string, uint32_t>;

StatusOr<std::map<BlobKey, InfCount>> CountInf(Store& store, const CheckpointRow& row,
                                               std::span<const SegmentRow> segments) {
  TK_ASSIGN_OR_RETURN(const auto layout, store.layouts().Get(store.objects(), row));
  // In a catalog that version 1 rebuilt, only the checkpoint's row has the count.
  const bool segments_have_counts =
      row.inf_count == 0 || std::ranges::any_of(segments, &SegmentRow::inf_count);
  std::vector<uint64_t> by_blob(BlobCount(layout->manifest));
  for (const SegmentRow& segment : segments) {
    if (segments_have_counts && segment.inf_count == 0) continue;
    TK_ASSIGN_OR_RETURN(const SegmentIndex index, ReadIndex(store.objects(), LocationOf(segment)));
    const std::vector<Plan::Chunk> planned = layout->plan.ChunksOf(segment.number);
    for (size_t i = 0; i < std::min(planned.size(), index.chunks.size()); ++i)
      by_blob[planned[i].shard->blob] += index.chunks[i].non_finite.inf;
  }

  std::map<std::string_view, uint32_t> namesakes;
  std::map<BlobKey, InfCount> counts;
  for (uint32_t index = 0; index < by_blob.size(); ++index) {
    const v1::Blob& blob = BlobAt(layout->manifest, index);
    counts[{blob.name(), namesakes[blob.name()]++}] = {Product(AddressableShape(blob)),
                                                       by_blob[index]};
  }
  return counts;
}

bool HasGained(const InfCount& before, const InfCount& now) {
  if (before.elements == 0 || now.elements < 2) return false;
  return now.inf > before.inf && (before.inf == 0 || before.elements == now.elements);
}

}  // namespace

StatusOr<std::string> FindNewInf(Store& store, const CheckpointRow& row,
                                 std::span<const SegmentRow> segments,
                                 const std::optional<CheckpointRow>& last_healthy) {
  if (row.inf_count == 0 || !last_healthy) return "";
  TK_ASSIGN_OR_RETURN(const auto counts, CountInf(store, row, segments));
  TK_ASSIGN_OR_RETURN(const auto earlier_segments, store.catalog().Read([&](Transaction& tx) {
    return ListSegments(tx, last_healthy->id);
  }));
  const auto earlier = CountInf(store, *last_healthy, earlier_segments);
  if (!absl::IsDataLoss(earlier.status())) TK_RETURN_IF_ERROR(earlier.status());

  for (const auto& [key, now] : counts) {
    const std::string& name = key.first;
    if (!earlier.ok()) {
      // The earlier checkpoint can no longer be read, so only its total count is known.
      if (row.inf_count > last_healthy->inf_count && HasGained({now.elements, 0}, now)) return name;
    } else if (const auto before = earlier->find(key);
               before != earlier->end() && HasGained(before->second, now)) {
      return name;
    }
  }
  return "";
}

}  // namespace tensorkeep::server
