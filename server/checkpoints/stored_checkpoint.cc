#include "server/checkpoints/stored_checkpoint.h"

#include <algorithm>

#include "server/checkpoints/rows.h"

namespace tensorkeep::server {

SegmentLocation LocationOf(const SegmentRow& row) {
  return {row.object, row.size, row.index_size, row.index_checksum};
}

StatusOr<StoredCheckpoint> StoredCheckpoint::Find(Store& store, const std::string& id) {
  TK_ASSIGN_OR_RETURN(CheckpointRow row,
                      store.catalog.Read([&](Transaction& tx) { return RequireReadable(tx, id); }));
  return StoredCheckpoint(store, std::move(row));
}

StatusOr<std::shared_ptr<const Layout>> StoredCheckpoint::GetLayout() {
  StatusOr<std::shared_ptr<const Layout>> layout = store_->layouts.Get(store_->objects, row_);
  return layout.ok() ? layout : Report(layout.status());
}

StatusOr<std::vector<SegmentRow>> StoredCheckpoint::Segments() {
  TK_ASSIGN_OR_RETURN(std::vector<SegmentRow> segments, store_->catalog.Read([&](Transaction& tx) {
    return ListSegments(tx, row_.id);
  }));
  if (segments.size() != row_.segment_count)
    return Report(Damaged("the catalog lacks some of its segments"));
  return segments;
}

StatusOr<const SegmentIndex*> StoredCheckpoint::IndexOf(uint32_t segment) {
  constexpr uint64_t kMostCachedChunks = 65536;
  if (const auto found = indexes_.find(segment); found != indexes_.end()) return &found->second;

  TK_ASSIGN_OR_RETURN(
      const std::optional<SegmentRow> row,
      store_->catalog.Read([&](Transaction& tx) { return FindSegment(tx, row_.id, segment); }));
  if (!row) return Damaged("the catalog has no segment {}", segment);
  TK_ASSIGN_OR_RETURN(SegmentIndex index, SegmentIndex::Read(store_->objects, LocationOf(*row)));
  if (cached_chunks_ > kMostCachedChunks) {
    indexes_.clear();
    cached_chunks_ = 0;
  }
  cached_chunks_ += index.chunks.size();
  return &indexes_.emplace(segment, std::move(index)).first->second;
}

Status StoredCheckpoint::ReadChunk(const ChunkEntry& chunk, MutableBytes into) {
  Status status = chunks_->Read(chunk, into);
  if (absl::IsDataLoss(status)) MarkSharers(chunk).IgnoreError();
  return status;
}

// Otherwise retention could take the last sound checkpoint, and keep a damaged one as the healthy
// one.
Status StoredCheckpoint::MarkSharers(const ChunkEntry& chunk) {
  TK_ASSIGN_OR_RETURN(
      const std::vector<std::string> referrers,
      store_->catalog.Read([&](Transaction& tx) { return ListReferrers(tx, chunk.holder); }));
  const auto is_same = [&](const ChunkEntry& other) {
    return other.holder == chunk.holder && other.offset == chunk.offset;
  };
  for (const std::string& id : referrers) {
    if (id == row_.id) continue;
    StatusOr<StoredCheckpoint> sharer = Find(*store_, id);
    for (uint32_t segment = 0;
         sharer.ok() && !sharer->row().damaged && segment < sharer->row().segment_count;
         ++segment) {
      const StatusOr<const SegmentIndex*> index = sharer->IndexOf(segment);
      if (absl::IsDataLoss(index.status()) ||
          (index.ok() && std::ranges::any_of((*index)->chunks, is_same))) {
        SetDamaged(*store_, id, true).IgnoreError();
        break;
      }
    }
  }
  return OkStatus();
}

Status StoredCheckpoint::Report(const Status& status) {
  if (!absl::IsDataLoss(status)) return status;
  if (Status marked = SetDamaged(*store_, row_.id, true); absl::IsNotFound(marked)) return marked;
  return Annotate(status, row_.name() + " is damaged");
}

Status SetDamaged(Store& store, const std::string& id, bool damaged) {
  return store.catalog.Write([&](Transaction& tx) -> Status {
    TK_ASSIGN_OR_RETURN(CheckpointRow row, RequireReadable(tx, id));
    if (std::exchange(row.damaged, damaged) != damaged) UpdateCheckpoint(tx, row);
    return OkStatus();
  });
}

}  // namespace tensorkeep::server
