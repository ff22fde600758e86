#include "server/catalog/checkpoint_table.h"

namespace tensorkeep::server {
namespace {

// The table's columns are in the order of CheckpointRow::Columns.
std::string Where(std::string_view condition) {
  return fmt::format("SELECT * FROM checkpoints WHERE {}", condition);
}

// $1 is the project and $2 the run. The "+" keeps the planner from the index on the state, which
// nearly all rows share.
std::string InRun(std::string_view rest) {
  return Where(fmt::format("project = $1 AND run = $2 AND +state = $3 {}", rest));
}

template <typename... Parameters>
std::optional<CheckpointRow> NewestCommitted(Transaction& tx, const Name& run,
                                             std::string_view condition,
                                             const Parameters&... parameters) {
  return tx.First<CheckpointRow>(
      InRun(fmt::format("AND {} ORDER BY sequence DESC LIMIT 1", condition)), run.project, run.run,
      CheckpointState::kCommitted, parameters...);
}

}  // namespace

std::string CheckpointRow::name() const { return fmt::format("{}/{}@{}", project, run, step); }

void InsertCheckpoint(Transaction& tx, const CheckpointRow& row) {
  tx.RunWith(InsertInto("checkpoints", std::tuple_size_v<decltype(CheckpointRow().Columns())>),
             row);
}

void UpdateCheckpoint(Transaction& tx, const CheckpointRow& row) {
  tx.Run(
      "UPDATE checkpoints SET state = $2, manifest_object = $3, commit_object = $4, "
      "reserved_bytes = $5, stored_bytes = $6, lease_until_ms = $7, committed_ms = $8, "
      "digest = $9, nan_count = $10, inf_count = $11, damage = $12, checked_ms = $13, "
      "marked_bad = $14, superseded = $15, ended_ms = $16, end_reason = $17, delete_key = $18 "
      "WHERE id = $1",
      row.id, row.state, row.manifest_object, row.commit_object, row.reserved_bytes,
      row.stored_bytes, row.lease_until_ms, row.committed_ms, row.digest, row.nan_count,
      row.inf_count, row.damage, row.checked_ms, row.marked_bad, row.superseded, row.ended_ms,
      row.end_reason, row.delete_key);
}

void ForgetReleasedBefore(Transaction& tx, int64_t ended_ms) {
  tx.Run("DELETE FROM checkpoints WHERE state = $1 AND ended_ms < $2", CheckpointState::kReleased,
         ended_ms);
}

std::optional<CheckpointRow> FindCheckpoint(Transaction& tx, const std::string& id) {
  return tx.First<CheckpointRow>(Where("id = $1"), id);
}

std::optional<CheckpointRow> FindByBeginKey(Transaction& tx, const std::string& project,
                                            const std::string& key) {
  return tx.First<CheckpointRow>(Where("project = $1 AND begin_key = $2"), project, key);
}

std::vector<CheckpointRow> ListInState(Transaction& tx, CheckpointState state) {
  return tx.All<CheckpointRow>(Where("state = $1 ORDER BY began_ms, id"), state);
}

std::vector<CheckpointRow> ListDeletedWithKey(Transaction& tx, const Name& run,
                                              const std::string& key) {
  // Naming the run here would lead the planner to scan it, past the index on the key.
  std::vector<CheckpointRow> rows =
      tx.All<CheckpointRow>(Where("delete_key = $1 AND delete_key <> '' ORDER BY sequence"), key);
  std::erase_if(rows, [&](const CheckpointRow& row) {
    return row.project != run.project || row.run != run.run;
  });
  return rows;
}

std::optional<CheckpointRow> ResolveName(Transaction& tx, const Name& name) {
  switch (name.version) {
    case Name::Version::kStep:
      // A checkpoint that takes a superseded one's step always began after it.
      return NewestCommitted(tx, name, "step = $4", name.step);
    case Name::Version::kTag:
      return tx.First<CheckpointRow>(
          Where("id = (SELECT checkpoint FROM tags WHERE project = $1 AND run = $2 AND tag = $3)"),
          name.project, name.run, name.tag);
    case Name::Version::kHealthy:
      return NewestCommitted(tx, name,
                             "superseded = 0 AND nan_count = 0 AND damage = '' AND marked_bad = 0");
    case Name::Version::kNone:
    case Name::Version::kLatest:
      break;
  }
  return NewestCommitted(tx, name, "superseded = 0");
}

std::optional<CheckpointRow> FindPrevious(Transaction& tx, const CheckpointRow& row) {
  return NewestCommitted(tx, RunOf(row), "superseded = 0 AND sequence < $4", row.sequence);
}

std::vector<CheckpointRow> ListRun(Transaction& tx, const Name& run, CheckpointState state) {
  return tx.All<CheckpointRow>(InRun("ORDER BY sequence"), run.project, run.run, state);
}

std::vector<CheckpointRow> ListNewest(Transaction& tx, const Name& run, uint64_t limit) {
  return tx.All<CheckpointRow>(InRun("ORDER BY sequence DESC LIMIT $4"), run.project, run.run,
                               CheckpointState::kCommitted, limit);
}

bool HasMoreThan(Transaction& tx, const Name& run, uint64_t count) {
  return tx
      .First<CheckpointRow>(InRun("LIMIT 1 OFFSET $4"), run.project, run.run,
                            CheckpointState::kCommitted, count)
      .has_value();
}

std::vector<std::string> ListCheckedBefore(Transaction& tx, int64_t checked_ms) {
  return tx.All<std::string>(
      "SELECT id FROM checkpoints WHERE +state = $1 AND checked_ms < $2 ORDER BY checked_ms",
      CheckpointState::kCommitted, checked_ms);
}

std::vector<Name> ListRuns(Transaction& tx) {
  struct RunName : Name {
    auto Columns() { return std::tie(project, run); }
  };
  const std::vector<RunName> runs = tx.All<RunName>(
      "SELECT DISTINCT project, run FROM checkpoints WHERE +state = $1 ORDER BY project, run",
      CheckpointState::kCommitted);
  return {runs.begin(), runs.end()};
}

std::vector<CheckpointRow> ListRecentCommits(Transaction& tx, uint64_t limit) {
  return tx.All<CheckpointRow>(
      Where("state = $1 AND ended_ms = 0 ORDER BY committed_ms DESC LIMIT $2"),
      CheckpointState::kCommitted, limit);
}

uint64_t LastSequence(Transaction& tx, const Name& run) {
  return tx.Number("SELECT MAX(sequence) FROM checkpoints WHERE project = $1 AND run = $2",
                   run.project, run.run);
}

uint64_t HighestStep(Transaction& tx, const Name& run) {
  return tx.Number(
      "SELECT step FROM checkpoints WHERE project = $1 AND run = $2 AND +state < $3 "
      "AND superseded = 0 ORDER BY step DESC LIMIT 1",
      run.project, run.run, CheckpointState::kEnded);
}

}  // namespace tensorkeep::server
