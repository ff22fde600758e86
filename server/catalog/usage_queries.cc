#include "server/catalog/usage_queries.h"

#include "server/catalog/checkpoint_table.h"

namespace tensorkeep::server {

uint64_t TotalStoredBytes(Transaction& tx) {
  return tx.Number("SELECT SUM(stored_bytes) FROM projects");
}

uint64_t TotalReservedBytes(Transaction& tx) {
  return tx.Number("SELECT SUM(reserved_bytes) FROM checkpoints WHERE state = $1",
                   CheckpointState::kUploading);
}

uint64_t ReservedBytes(Transaction& tx, const std::string& project) {
  return tx.Number(
      "SELECT SUM(CASE WHEN project = $2 THEN reserved_bytes END) FROM checkpoints WHERE state = "
      "$1",
      CheckpointState::kUploading, project);
}

std::vector<RunSummaryRow> SummarizeRuns(Transaction& tx) {
  return tx.All<RunSummaryRow>(R"sql(
SELECT project, run, COUNT(*), SUM(CASE WHEN damage = '' THEN 0 ELSE 1 END), MAX(committed_ms)
FROM checkpoints WHERE +state = $1 GROUP BY project, run ORDER BY 5 DESC)sql",
                               CheckpointState::kCommitted);
}

std::vector<RunUsageRow> UsageByRun(Transaction& tx, const std::string& project) {
  return tx.All<RunUsageRow>(R"sql(
SELECT run, SUM(count), SUM(logical), SUM(stored), SUM(reserved), SUM(reclaimable) FROM (
  SELECT run, 1 AS count, logical_bytes AS logical, 0 AS stored, 0 AS reserved, 0 AS reclaimable
  FROM checkpoints WHERE project = $1 AND state = $3
  UNION ALL
  SELECT run, 0, 0, 0, reserved_bytes, 0 FROM checkpoints WHERE project = $1 AND state = $2
  UNION ALL
  SELECT run, 0, 0, bytes, 0, CASE WHEN EXISTS (
      SELECT 1 FROM refs JOIN checkpoints AS holder ON holder.id = refs.checkpoint
      WHERE refs.object = objects.id AND +holder.state IN ($2, $3) AND holder.superseded = 0
    ) THEN 0 ELSE bytes END
  FROM objects WHERE project = $1 AND buried_ms = 0
) AS parts GROUP BY run ORDER BY run)sql",
                             project, CheckpointState::kUploading, CheckpointState::kCommitted);
}

}  // namespace tensorkeep::server
