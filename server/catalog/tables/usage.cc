#include "server/catalog/tables/usage.h"

#include "server/catalog/tables/checkpoints.h"
#include "server/catalog/tables/objects.h"

namespace tensorkeep::server {
namespace {

struct ProjectBytes {
  std::string project;
  uint64_t bytes = 0;
  static auto Columns() {
    using Row = ProjectBytes;
    return std::tuple(TK_COLUMN(project), TK_COLUMN(bytes));
  }
};

std::map<std::string, uint64_t> SumByProject(const std::vector<ProjectBytes>& rows) {
  std::map<std::string, uint64_t> sums;
  for (const ProjectBytes& row : rows) sums[row.project] += row.bytes;
  return sums;
}

}  // namespace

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

std::map<std::string, uint64_t> CollectableBytes(Transaction& tx, bool with_trash) {
  return SumByProject(
      tx.All<ProjectBytes>(R"sql(
SELECT project, SUM(bytes) AS bytes FROM (
  SELECT id, project, bytes FROM objects WHERE state = $1
  UNION
  SELECT objects.id, objects.project, bytes
  FROM checkpoints AS removed JOIN refs ON refs.checkpoint = removed.id
    JOIN objects ON objects.id = refs.object
  WHERE removed.state IN ($2, $3) AND NOT EXISTS (
    SELECT 1 FROM refs AS other JOIN checkpoints AS holder ON holder.id = other.checkpoint
    WHERE other.object = objects.id AND (+holder.state NOT IN ($2, $3)
      OR EXISTS (SELECT 1 FROM leases WHERE leases.checkpoint = holder.id)))
) AS unheld GROUP BY project)sql",
                           ObjectState::kDead, CheckpointState::kEnded,
                           with_trash ? CheckpointState::kTrashed : CheckpointState::kEnded));
}

PendingBytes PendingBytes::Of(Transaction& tx) {
  PendingBytes pending;
  pending.by_project = SumByProject(tx.All<ProjectBytes>(R"sql(
SELECT project,
  (SELECT COALESCE(SUM(pending_bytes), 0) FROM segments WHERE checkpoint = id) AS bytes
FROM checkpoints WHERE state = $1)sql",
                                                         CheckpointState::kUploading));
  for (const auto& [project, bytes] : pending.by_project) pending.total += bytes;
  return pending;
}

uint64_t TrashCount(Transaction& tx) {
  return tx.Number("SELECT COUNT(*) FROM checkpoints WHERE state = $1", CheckpointState::kTrashed);
}

std::vector<RunSummaryRow> SummarizeRuns(Transaction& tx) {
  return tx.All<RunSummaryRow>(R"sql(
SELECT project, run, COUNT(*) AS checkpoint_count,
  SUM(CASE WHEN damage = '' THEN 0 ELSE 1 END) AS damaged_count, MAX(committed_ms) AS last_commit_ms
FROM checkpoints WHERE +state = $1 GROUP BY project, run ORDER BY last_commit_ms DESC)sql",
                               CheckpointState::kCommitted);
}

std::vector<RunUsageRow> UsageByRun(Transaction& tx, const std::string& project) {
  return tx.All<RunUsageRow>(R"sql(
SELECT run, SUM(count) AS checkpoint_count, SUM(logical) AS logical_bytes,
  SUM(stored) AS stored_bytes, SUM(reserved) AS reserved_bytes,
  SUM(reclaimable) AS reclaimable_bytes, SUM(trashed) AS trash_count, SUM(in_trash) AS trash_bytes
FROM (
  SELECT run, 1 AS count, logical_bytes AS logical, 0 AS stored, 0 AS reserved, 0 AS reclaimable,
    0 AS trashed, 0 AS in_trash
  FROM checkpoints WHERE project = $1 AND state = $3
  UNION ALL
  SELECT run, 0, 0, 0,
    reserved_bytes - (SELECT COALESCE(SUM(pending_bytes), 0) FROM segments WHERE checkpoint = id),
    0, 0, 0
  FROM checkpoints WHERE project = $1 AND state = $2
  UNION ALL
  SELECT run, 0, 0, 0, 0, 0, 1, 0 FROM checkpoints WHERE project = $1 AND state = $4
  UNION ALL
  -- An object's hold is 3 if it is in use, 2 if superseded, 1 if in the trash, and otherwise 0.
  SELECT run, 0, 0, bytes, 0, CASE WHEN hold < 3 THEN bytes ELSE 0 END, 0,
    CASE WHEN hold = 1 THEN bytes ELSE 0 END
  FROM (
    SELECT objects.run, bytes, MAX(CASE
      WHEN holder.state IN ($2, $3) THEN 3 - holder.superseded WHEN holder.state = $4 THEN 1 ELSE 0
    END) AS hold
    FROM objects LEFT JOIN refs ON refs.object = objects.id
      LEFT JOIN checkpoints AS holder ON holder.id = refs.checkpoint
    WHERE objects.project = $1 AND buried_ms = 0 GROUP BY objects.id
  ) AS held
) AS parts GROUP BY run ORDER BY run)sql",
                             project, CheckpointState::kUploading, CheckpointState::kCommitted,
                             CheckpointState::kTrashed);
}

}  // namespace tensorkeep::server
