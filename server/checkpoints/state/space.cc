#include "server/checkpoints/state/space.h"

#include <limits>

#include "core/quantity.h"
#include "server/catalog/usage_queries.h"

namespace tensorkeep::server {

StatusOr<Room> RoomFor(Store& store, Transaction& tx, const ProjectRow& project) {
  Room room{std::numeric_limits<int64_t>::max(), "no limit", true};
  const auto bound = [&](Room other) {
    if (other.available_bytes <= room.available_bytes) room = std::move(other);
  };

  // Reservations are read before the disk, so a segment that lands in between counts twice, which
  // is safe, and never not at all.
  const uint64_t reserved = TotalReservedBytes(tx);
  TK_ASSIGN_OR_RETURN(const std::optional<uint64_t> free_bytes, store.objects.FreeBytes());
  if (free_bytes)
    bound({Excess(*free_bytes, reserved), "the free space on the server's disk", true});

  if (const std::optional<uint64_t> capacity = store.settings.capacity_bytes) {
    bound({Excess(*capacity, TotalStoredBytes(tx) + reserved),
           "the server's capacity of " + FormatSize(*capacity), true});
  }
  if (const std::optional<uint64_t> quota = project.quota_bytes) {
    bound({Excess(*quota, project.stored_bytes + ReservedBytes(tx, project.name)),
           fmt::format("the quota of {} for project {}", FormatSize(*quota), project.name), false});
  }
  return room;
}

}  // namespace tensorkeep::server
