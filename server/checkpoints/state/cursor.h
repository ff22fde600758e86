// A place in the order of a run's commits. Clients hold it as opaque text.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "server/catalog/tables/checkpoints.h"

namespace tensorkeep::server {

struct Cursor {
  static Cursor At(const CheckpointRow& row) { return {row.position, row.commit_number}; }
  static StatusOr<Cursor> Parse(std::string_view text);
  std::string ToString() const;

  // As in CheckpointRow. The position orders commits, and the number counts those in between.
  uint64_t position = 0;
  uint64_t commit_number = 0;
  // When a watch of the existing checkpoints began, for as long as it is among those. What had been
  // removed by then is not missed.
  int64_t began_ms = 0;
};

}  // namespace tensorkeep::server
