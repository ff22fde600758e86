// What is in the trash, and the clock by which it ages.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "server/catalog/tables/checkpoints.h"

namespace tensorkeep::server {

struct TrashClockRow {
  int64_t elapsed_us = 0;
  // The catalog's time when `elapsed_us` was brought up to date.
  int64_t read_ms = 0;

  static auto Columns() {
    using Row = TrashClockRow;
    return std::tuple(TK_COLUMN(elapsed_us), TK_COLUMN(read_ms));
  }
};

TrashClockRow GetTrashClock(Transaction& tx);
void PutTrashClock(Transaction& tx, const TrashClockRow& clock);

// Whether any checkpoint entered or left the trash after that time.
bool HasMovedAfter(Transaction& tx, int64_t moved_us);

// Returns the trash of all projects, in the order of removal. With `moved_us`, returns only the
// checkpoints that entered the trash by then.
std::vector<CheckpointRow> ListTrash(Transaction& tx, int64_t moved_us = INT64_MAX);

// Returns the run's trashed checkpoints that `row`'s job overwrote under the same step or tag as
// `row`.
std::vector<CheckpointRow> ListTrashedPredecessors(Transaction& tx, const CheckpointRow& row);

}  // namespace tensorkeep::server
