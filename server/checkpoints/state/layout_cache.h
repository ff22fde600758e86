// Caches the layouts of the checkpoints in use, so that not every call has to parse a manifest and
// compute its plan.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "core/format/layout.h"
#include "server/catalog/tables/checkpoints.h"
#include "server/catalog/tables/objects.h"
#include "server/checkpoints/state/memory_cache.h"
#include "server/objects/object_store.h"

namespace tensorkeep::server {

// Reads the manifest object, and checks it against the row.
StatusOr<std::shared_ptr<const Layout>> LoadLayout(ObjectStore& objects, const CheckpointRow& row);

// Sets the fields of the row that follow from its layout.
void FillRowFromLayout(const Layout& layout, CheckpointRow& row);

// The remainder of the checkpoint that has these segments. Empty if the terms of one are not known.
std::optional<Hash> RemainderOf(const Layout& layout, std::span<const SegmentRow> segments);

// The layouts in a MemoryCache, which must outlive this object.
class LayoutCache {
 public:
  explicit LayoutCache(MemoryCache& cache) : cache_(cache) {}

  StatusOr<std::shared_ptr<const Layout>> Get(ObjectStore& objects, const CheckpointRow& row);
  void Put(const CheckpointRow& row, std::shared_ptr<const Layout> layout);
  void Forget(const std::string& id) { cache_.Forget(KeyOf(id)); }

 private:
  static std::string KeyOf(const std::string& id) { return "layout " + id; }

  MemoryCache& cache_;
};

}  // namespace tensorkeep::server
