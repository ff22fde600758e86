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

StatusOr<std::shared_ptr<const Layout>> LayoutCache::Get(ObjectStore& objects,
                                                         const CheckpointRow& row) {
  return cache_.Get<Layout>(
      KeyOf(row.id), [&] { return LoadLayout(objects, row); }, MemoryCache::Cost::kCostly);
}

void LayoutCache::Put(const CheckpointRow& row, std::shared_ptr<const Layout> layout) {
  cache_.Get<Layout>(
            KeyOf(row.id), [&] { return layout; }, MemoryCache::Cost::kCostly)
      .IgnoreError();
}

}  // namespace tensorkeep::server
