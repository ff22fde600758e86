#include "server/checkpoints/stored/stored_checkpoint.h"

#include <algorithm>

#include "server/checkpoints/state/lookups.h"
#include "server/checkpoints/stored/damage.h"
#include "server/segments/object_io.h"

namespace tensorkeep::server {

SegmentLocation LocationOf(const SegmentRow& row) {
  return {row.object, row.size, row.index_size, row.index_checksum};
}

uint64_t StoredSegment::MemoryBytes() const {
  const uint64_t link_count = std::ranges::count(index.chunks, Codec::kDelta, &ChunkEntry::codec);
  return sizeof(*this) + index.chunks.size() * sizeof(ChunkEntry) + link_count * sizeof(DeltaLink);
}

StatusOr<StoredCheckpoint> StoredCheckpoint::Find(Store& store, const std::string& id) {
  TK_ASSIGN_OR_RETURN(CheckpointRow row, store.catalog().Read([&](Transaction& tx) {
    return RequireReadable(tx, id);
  }));
  return StoredCheckpoint(store, std::move(row));
}

void StoredCheckpoint::AddRows(const std::vector<SegmentRow>& rows) {
  for (const SegmentRow& row : rows) rows_.try_emplace(row.number, row);
}

Status StoredCheckpoint::LoadAllRows() {
  TK_ASSIGN_OR_RETURN(
      const std::vector<SegmentRow> rows,
      store_->catalog().Read([&](Transaction& tx) { return ListSegments(tx, row_.id); }));
  AddRows(rows);
  return OkStatus();
}

StatusOr<std::optional<SegmentRow>> StoredCheckpoint::RowOf(uint32_t segment) {
  if (const auto found = rows_.find(segment); found != rows_.end())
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

StatusOr<std::shared_ptr<const StoredSegment>> StoredCheckpoint::LoadSegment(uint32_t segment) {
  TK_ASSIGN_OR_RETURN(const std::optional<SegmentRow> row, RowOf(segment));
  if (!row) return Damaged("the catalog has no segment {}", segment);
  StatusOr<SegmentIndex> index = ReadIndex(store_->objects(), LocationOf(*row));
  SuspectIfDamaged(index.status(), row->object);
  TK_RETURN_IF_ERROR(index.status());
  return std::make_shared<const StoredSegment>(*row, *std::move(index));
}

StatusOr<const StoredSegment*> StoredCheckpoint::SegmentOf(uint32_t segment) {
  constexpr uint64_t kMostHeldChunks = 65536;
  if (const auto found = segments_.find(segment); found != segments_.end())
    return found->second.get();
  const auto load = [&] { return LoadSegment(segment); };
  const std::string key = fmt::format("segment {} {}", row_.id, segment);
  StatusOr<std::shared_ptr<const StoredSegment>> loaded =
      caches_indexes_ ? store_->cache().Get<StoredSegment>(key, load) : load();
  if (absl::IsDataLoss(loaded.status())) store_->cache().Forget(key);
  TK_RETURN_IF_ERROR(loaded.status());
  if (held_chunks_ > kMostHeldChunks) {
    segments_.clear();
    held_chunks_ = 0;
  }
  held_chunks_ += (*loaded)->index.chunks.size();
  return segments_.emplace(segment, *std::move(loaded)).first->second.get();
}

StatusOr<const SegmentIndex*> StoredCheckpoint::IndexOf(uint32_t segment) {
  TK_ASSIGN_OR_RETURN(const StoredSegment* stored, SegmentOf(segment));
  return &stored->index;
}

Status StoredCheckpoint::ReadChunk(const ChunkEntry& chunk, MutableBytes into) {
  Status status = chunks_->Read(chunk, into);
  SuspectIfDamaged(status, chunks_->last_holder());
  return status;
}

StatusOr<Bytes> StoredCheckpoint::ReadBase(const ChunkEntry& base) {
  StatusOr<Bytes> bytes = chunks_->ReadBase(base);
  SuspectIfDamaged(bytes.status(), base.holder);
  return bytes;
}

Status StoredCheckpoint::CheckDelta(const ChunkEntry& delta) {
  Status status = chunks_->CheckDelta(delta);
  SuspectIfDamaged(status, delta.holder);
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
