#include "server/checkpoints/state/layout_cache.h"

#include <algorithm>

#include "core/manifest/manifest.h"
#include "server/segments/object_io.h"

namespace tensorkeep::server {

StatusOr<std::shared_ptr<const Layout>> LoadLayout(ObjectStore& objects, const CheckpointRow& row) {
  if (!row.manifest_object) {
    return Error(StatusCode::kFailedPrecondition, "the upload {} has no manifest yet; repeat Begin",
                 row.id);
  }
  const std::string name = ObjectName(*row.manifest_object, kManifestKind);
  TK_ASSIGN_OR_RETURN(const std::string object, ReadObject(objects, name, 0, row.manifest_size));
  if (HashOf(AsBytes(object)) != row.manifest_checksum)
    return Damaged("{} does not match its checksum", name);
  StatusOr<std::shared_ptr<const Layout>> layout = Layout::Decode(AsBytes(object));
  return layout.ok() ? layout : Annotate(layout.status(), name);
}

void FillRowFromLayout(const Layout& layout, CheckpointRow& row) {
  row.lossy = std::ranges::any_of(layout.manifest.blobs(), [](const v1::Blob& blob) {
    return StoredDtype(blob) != blob.dtype();
  });
  row.has_tensors = layout.digest.covers_anything();
  row.segment_count = layout.plan.segments().size();
  row.blob_count = ListEntries(layout.manifest).size();
  row.logical_bytes = LogicalBytes(layout.manifest);
}

std::optional<Hash> RemainderOf(const Layout& layout, std::span<const SegmentRow> segments) {
  Hash terms;
  for (const SegmentRow& segment : segments) {
    if (!segment.remainder_terms) return std::nullopt;
    terms += *segment.remainder_terms;
  }
  return layout.remainder.Finish(terms);
}

std::shared_ptr<LayoutCache::Slot> LayoutCache::SlotFor(const CheckpointRow& row) {
  // A layout takes about ten times its manifest's size. A few are kept whatever their size, so that
  // a large save and a large read do not evict each other.
  constexpr uint64_t kMostManifestBytes = 16 * kMiB;
  constexpr size_t kFewestSlots = 3;
  constexpr size_t kMostSlots = 2048;

  const std::scoped_lock lock(mutex_);
  if (const auto found = by_id_.find(row.id); found != by_id_.end()) {
    slots_.splice(slots_.begin(), slots_, found->second);
    return slots_.front();
  }
  slots_.push_front(std::make_shared<Slot>(row.id, row.manifest_size));
  by_id_.emplace(row.id, slots_.begin());
  manifest_bytes_ += row.manifest_size;
  while (slots_.size() > kFewestSlots &&
         (manifest_bytes_ > kMostManifestBytes || slots_.size() > kMostSlots))
    Erase(std::prev(slots_.end()));
  return slots_.front();
}

void LayoutCache::Erase(Slots::iterator slot) {
  manifest_bytes_ -= (*slot)->manifest_size;
  by_id_.erase((*slot)->id);
  slots_.erase(slot);
}

StatusOr<std::shared_ptr<const Layout>> LayoutCache::Get(ObjectStore& objects,
                                                         const CheckpointRow& row) {
  const std::shared_ptr<Slot> slot = SlotFor(row);
  const std::scoped_lock lock(slot->loading);
  if (!slot->layout) {
    TK_ASSIGN_OR_RETURN(slot->layout, LoadLayout(objects, row));
  }
  return slot->layout;
}

void LayoutCache::Put(const CheckpointRow& row, std::shared_ptr<const Layout> layout) {
  const std::shared_ptr<Slot> slot = SlotFor(row);
  const std::scoped_lock lock(slot->loading);
  slot->layout = std::move(layout);
}

void LayoutCache::Forget(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = by_id_.find(id); found != by_id_.end()) Erase(found->second);
}

}  // namespace tensorkeep::server
