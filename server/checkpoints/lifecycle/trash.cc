#include "server/checkpoints/lifecycle/trash.h"

#include "server/catalog/tables/leases.h"
#include "server/catalog/tables/objects.h"
#include "server/catalog/tables/trash.h"
#include "server/catalog/tables/usage.h"
#include "server/checkpoints/lifecycle/removal.h"
#include "server/checkpoints/lifecycle/trash_clock.h"

namespace tensorkeep::server {
namespace {

// Returns how many bytes must be freed for the disk to be at most 90% full, or 0 if the trash is
// empty.
StatusOr<uint64_t> ExcessOnDisk(Store& store, Transaction& tx) {
  if (!HasMovedAfter(tx, -1)) return 0;
  TK_ASSIGN_OR_RETURN(const std::optional<DiskSpace> disk, store.objects().Disk());
  const uint64_t excess = disk ? SaturatingSub(disk->total_bytes / 10, disk->free_bytes) : 0;
  if (excess == 0 || TrashCount(tx) == 0) return 0;
  TK_ASSIGN_OR_RETURN(const Space space, Space::Measure(store, tx, Reclaiming::kGarbage));
  return SaturatingSub(excess, space.ReclaimedBytes());
}

}  // namespace

Shortfall PurgeOldestTrash(Store& store, Transaction& tx, const std::string& project,
                           Shortfall shortfall) {
  // What the project frees for its quota counts for the shared space too, so it goes first.
  for (const bool for_quota : {true, false}) {
    const uint64_t& lacking = for_quota ? shortfall.quota_bytes : shortfall.shared_bytes;
    if (lacking == 0) continue;
    for (const CheckpointRow& row : ListTrash(tx)) {
      if (lacking == 0) break;
      if ((for_quota && row.project != project) || IsBeingRead(tx, row.id)) continue;
      Purge(store, tx, row, v1::Removal::FATE_NO_ROOM);
      const uint64_t freed = BytesLeftBehindBy(tx, {&row.id, 1}, /*trash_holds=*/true);
      if (for_quota) shortfall.quota_bytes = SaturatingSub(shortfall.quota_bytes, freed);
      shortfall.shared_bytes = SaturatingSub(shortfall.shared_bytes, freed);
    }
  }
  return shortfall;
}

Status TrimTrashIfDiskFull(Store& store, Transaction& tx) {
  TK_ASSIGN_OR_RETURN(const uint64_t excess, ExcessOnDisk(store, tx));
  PurgeOldestTrash(store, tx, "", {.shared_bytes = excess});
  return OkStatus();
}

Status MaintainTrash(Store& store) {
  TK_ASSIGN_OR_RETURN(const bool due, store.catalog().Read([&](Transaction& tx) -> StatusOr<bool> {
    TK_ASSIGN_OR_RETURN(const uint64_t excess, ExcessOnDisk(store, tx));
    return excess > 0 || IsTrashClockDue(store, tx) ||
           !ListTrash(tx, TrashCutoff(store, tx)).empty();
  }));
  if (!due) return OkStatus();
  return store.catalog().Write([&](Transaction& tx) {
    AdvanceTrashClock(store, tx);
    for (const CheckpointRow& row : ListTrash(tx, TrashCutoff(store, tx)))
      Purge(store, tx, row, v1::Removal::FATE_PURGED);
    return TrimTrashIfDiskFull(store, tx);
  });
}

}  // namespace tensorkeep::server
