#include "server/checkpoints/stored/stored_checkpoint.h"

#include "server/checkpoints/state/lookups.h"
#include "server/checkpoints/stored/damage.h"
#include "server/segments/object_io.h"

namespace tensorkeep::server {

SegmentLocation LocationOf(const SegmentRow& row) {
  return {row.object, row.size, row.index_size, row.index_checksum};
}

StatusOr<StoredCheckpoint> StoredCheckpoint::Find(Store& store, const std::string& id) {
  TK_ASSIGN_OR_RETURN(CheckpointRow row, store.catalog().Read([&](Transaction& tx) {
    return RequireReadable(tx, id);
  }));
  return StoredCheckpoint(store, std::move(row));
}

StatusOr<StoredCheckpoint> StoredCheckpoint::Find(Store& store, Transaction& tx,
                                                  const std::string& id,
                                                  const std::set<uint32_t>& segments) {
  TK_ASSIGN_OR_RETURN(CheckpointRow row, RequireReadable(tx, id));
  StoredCheckpoint checkpoint(store, std::move(row));
  if (segments.empty()) {
    for (const SegmentRow& segment : ListSegments(tx, id))
      checkpoint.segments_.emplace(segment.number, segment);
  }
  for (const uint32_t number : segments) {
    if (number >= checkpoint.row_.segment_count) break;
    if (const auto segment = FindSegment(tx, id, number))
      checkpoint.segments_.emplace(number, *segment);
  }
  return checkpoint;
}

StatusOr<std::optional<SegmentRow>> StoredCheckpoint::RowOf(uint32_t segment) {
  if (const auto found = segments_.find(segment); found != segments_.end())
    return std::optional(found->second);
  return store_->catalog().Read([&](Transaction& tx) { return FindSegment(tx, row_.id, segment); });
}

StatusOr<std::shared_ptr<const Layout>> StoredCheckpoint::GetLayout() {
  StatusOr<std::shared_ptr<const Layout>> layout = store_->layouts().Get(store_->objects(), row_);
  return layout.ok() ? layout : Report(layout.status());
}

StatusOr<std::vector<SegmentRow>> StoredCheckpoint::Segments() {
  TK_ASSIGN_OR_RETURN(
      std::vector<SegmentRow> segments,
      store_->catalog().Read([&](Transaction& tx) { return ListSegments(tx, row_.id); }));
  if (segments.size() != row_.segment_count)
    return Report(Damaged("the catalog lacks some of its segments"));
  return segments;
}

StatusOr<const SegmentIndex*> StoredCheckpoint::IndexOf(uint32_t segment) {
  constexpr uint64_t kMostCachedChunks = 65536;
  if (const auto found = indexes_.find(segment); found != indexes_.end()) return &found->second;

  TK_ASSIGN_OR_RETURN(const std::optional<SegmentRow> row, RowOf(segment));
  if (!row) return Damaged("the catalog has no segment {}", segment);
  StatusOr<SegmentIndex> read = ReadIndex(store_->objects(), LocationOf(*row));
  SuspectIfDamaged(read.status(), row->object);
  TK_ASSIGN_OR_RETURN(SegmentIndex index, std::move(read));
  if (cached_chunks_ > kMostCachedChunks) {
    indexes_.clear();
    cached_chunks_ = 0;
  }
  cached_chunks_ += index.chunks.size();
  return &indexes_.emplace(segment, std::move(index)).first->second;
}

Status StoredCheckpoint::ReadChunk(const ChunkEntry& chunk, MutableBytes into) {
  Status status = chunks_->Read(chunk, into);
  SuspectIfDamaged(status, chunk.holder);
  return status;
}

Status StoredCheckpoint::ReadChunkUnchecked(const ChunkEntry& chunk, MutableBytes into) {
  Status status = chunks_->ReadUnchecked(chunk, into);
  SuspectIfDamaged(status, chunk.holder);
  return status;
}

void StoredCheckpoint::SuspectIfDamaged(const Status& status, const Hash& segment) {
  if (absl::IsDataLoss(status) && suspects_.insert(segment).second)
    MarkSharers(*store_, segment, row_.id).IgnoreError();
}

Status StoredCheckpoint::Report(const Status& status) {
  if (!absl::IsDataLoss(status)) return status;
  if (Status marked = MarkDamaged(*store_, row_.id, MessageOf(status)); absl::IsNotFound(marked))
    return marked;
  return Annotate(status, row_.name() + " is damaged");
}

}  // namespace tensorkeep::server
