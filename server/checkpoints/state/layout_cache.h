// Caches the layouts of the checkpoints in use, so that not every call has to parse a manifest and
// compute its plan.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "core/format/layout.h"
#include "server/catalog/tables/checkpoints.h"
#include "server/catalog/tables/objects.h"
#include "server/objects/object_store.h"

namespace tensorkeep::server {

// Reads the manifest object, and checks it against the row.
StatusOr<std::shared_ptr<const Layout>> LoadLayout(ObjectStore& objects, const CheckpointRow& row);

// Sets the fields of the row that follow from its layout.
void FillRowFromLayout(const Layout& layout, CheckpointRow& row);

// The remainder of the checkpoint that has these segments. Empty if the terms of one are not known.
std::optional<Hash> RemainderOf(const Layout& layout, std::span<const SegmentRow> segments);

// An LRU cache that is safe to use from several threads. If many threads want the same layout at
// once, only one loads it.
class LayoutCache {
 public:
  StatusOr<std::shared_ptr<const Layout>> Get(ObjectStore& objects, const CheckpointRow& row);
  void Put(const CheckpointRow& row, std::shared_ptr<const Layout> layout);
  void Forget(const std::string& id);

 private:
  struct Slot {
    std::string id;
    uint64_t manifest_size = 0;
    std::mutex loading;
    std::shared_ptr<const Layout> layout;
  };

  using Slots = std::list<std::shared_ptr<Slot>>;

  std::shared_ptr<Slot> SlotFor(const CheckpointRow& row);
  void Erase(Slots::iterator slot);

  std::mutex mutex_;
  Slots slots_;  // The most recently used comes first.
  std::unordered_map<std::string, Slots::iterator> by_id_;
  uint64_t manifest_bytes_ = 0;
};

}  // namespace tensorkeep::server
