// How much a project can still be promised.
#pragma once

#include <cstdint>
#include <string>

#include "server/catalog/project_tables.h"
#include "server/checkpoints/state/store.h"

namespace tensorkeep::server {

struct Room {
  uint64_t available_bytes;
  // Completes "... under".
  std::string limited_by;
  // Other projects' growth uses this room up too.
  bool shared;
};

// The least of what the quota, the capacity and the disk leave, after all reservations. It holds
// until a writing transaction ends.
StatusOr<Room> RoomFor(Store& store, Transaction& tx, const ProjectRow& project);

}  // namespace tensorkeep::server
