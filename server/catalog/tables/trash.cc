#include "server/catalog/tables/trash.h"

namespace tensorkeep::server {

TrashClockRow GetTrashClock(Transaction& tx) {
  return tx.First<TrashClockRow>("SELECT elapsed_us, read_ms FROM trash_clock")
      .value_or(TrashClockRow());
}

void PutTrashClock(Transaction& tx, const TrashClockRow& clock) {
  tx.Run(
      "INSERT INTO trash_clock (id, elapsed_us, read_ms) VALUES (1, $1, $2) ON CONFLICT (id) DO "
      "UPDATE SET elapsed_us = $1, read_ms = $2",
      clock.elapsed_us, clock.read_ms);
}

bool HasMovedAfter(Transaction& tx, int64_t moved_us) {
  return tx.Number("SELECT 1 FROM checkpoints WHERE moved_us > $1 LIMIT 1", moved_us) != 0;
}

std::vector<CheckpointRow> ListTrash(Transaction& tx, int64_t moved_us) {
  return tx.All<CheckpointRow>(
      "SELECT * FROM checkpoints WHERE moved_us <= $1 AND +state = $2 ORDER BY moved_us", moved_us,
      CheckpointState::kTrashed);
}

std::vector<CheckpointRow> ListTrashedPredecessors(Transaction& tx, const CheckpointRow& row) {
  return tx.All<CheckpointRow>(
      "SELECT * FROM checkpoints WHERE +state = $1 AND job = $2 AND overwritten_as = $3 "
      "AND overwritten_as <> '' "
      "AND project || '/' || run = $4",
      CheckpointState::kTrashed, row.job, row.overwritten_as, RunOf(row).RunName());
}

}  // namespace tensorkeep::server
