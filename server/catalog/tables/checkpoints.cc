#include "server/catalog/tables/checkpoints.h"

#include <algorithm>

#include "server/catalog/tables/revisions.h"

namespace tensorkeep::server {
namespace {

std::string Where(std::string_view condition) {
  return fmt::format("SELECT * FROM checkpoints WHERE {}", condition);
}

// $1 is the project, $2 the run and $3 the state. The "+" keeps the query planner from using the
// index on the state, which nearly all rows share.
std::string InRun(std::string_view rest) {
  return Where(fmt::format("project = $1 AND run = $2 AND +state = $3 {}", rest));
}

// The SQL form of CheckpointRow::healthy, ignoring damage.
constexpr std::string_view kHealthyIfSound =
    "nan_count = 0 AND marked_bad = 0 AND (marked_good = 1 OR COALESCE(new_inf_in, '') = '')";

template <typename... Parameters>
std::optional<CheckpointRow> NewestCommitted(Transaction& tx, const Name& run,
                                             std::string_view condition,
                                             const Parameters&... parameters) {
  return tx.First<CheckpointRow>(
      InRun(fmt::format("AND {} ORDER BY sequence DESC LIMIT 1", condition)), run.project, run.run,
      CheckpointState::kCommitted, parameters...);
}

template <typename... Parameters>
std::optional<CheckpointRow> NewestEvenIfSuperseded(Transaction& tx, const Name& run,
                                                    std::string_view condition,
                                                    const Parameters&... parameters) {
  for (const int superseded : {0, 1}) {
    if (auto row = NewestCommitted(
            tx, run, fmt::format("superseded = {} AND {}", superseded, condition), parameters...))
      return row;
  }
  return std::nullopt;
}

}  // namespace

std::string CheckpointRow::name() const { return fmt::format("{}/{}@{}", project, run, step); }

void InsertCheckpoint(Transaction& tx, const CheckpointRow& row) { tx.Insert("checkpoints", row); }

void NoteChangeOf(Transaction& tx, const CheckpointRow& row) {
  if (row.committed_ms && row.state != CheckpointState::kReleased)
    tx.NoteChange(CheckpointSubject(row.id));
}

void PutCheckpoint(Transaction& tx, const CheckpointRow& row) {
  tx.Run("DELETE FROM checkpoints WHERE id = $1", row.id);
  InsertCheckpoint(tx, row);
  if (row.committed_ms) tx.NoteChange(CheckpointSubject(row.id));
}

void NoteHeard(Transaction& tx, const CheckpointRow& seen, int64_t heard_ms,
               int64_t lease_until_ms) {
  tx.Run(
      "UPDATE checkpoints SET heard_ms = $4, lease_until_ms = $5 "
      "WHERE id = $1 AND state = $2 AND heard_ms = $3",
      seen.id, CheckpointState::kUploading, seen.heard_ms, heard_ms, lease_until_ms);
}

void NoteChecked(Transaction& tx, const std::string& id, int64_t checked_ms) {
  tx.Run("UPDATE checkpoints SET checked_ms = $2 WHERE id = $1", id, checked_ms);
}

void ExemptOtherJobsFromTurnover(Transaction& tx, const Name& run, const std::string& job) {
  const std::vector<std::string> ids = tx.All<std::string>(
      "UPDATE checkpoints SET saved_under = '' WHERE project = $1 AND run = $2 AND conditional = 1 "
      "AND job <> $3 AND saved_under <> '' AND +state = $4 RETURNING id",
      run.project, run.run, job, CheckpointState::kCommitted);
  for (const std::string& id : ids) tx.NoteChange(CheckpointSubject(id));
}

void ForgetReleasedBefore(Transaction& tx, int64_t ended_ms) {
  tx.Run(
      "DELETE FROM former_tags WHERE checkpoint IN (SELECT id FROM checkpoints WHERE state = $1 "
      "AND ended_ms < $2)",
      CheckpointState::kReleased, ended_ms);
  tx.Run("DELETE FROM checkpoints WHERE state = $1 AND ended_ms < $2", CheckpointState::kReleased,
         ended_ms);
}

Transaction::Later<CheckpointRow> AskForCheckpoint(Transaction& tx, const std::string& id) {
  return tx.Ask<CheckpointRow>(Where("id = $1"), id);
}

std::optional<CheckpointRow> FindCheckpoint(Transaction& tx, const std::string& id) {
  return AskForCheckpoint(tx, id).First();
}

std::optional<CheckpointRow> FindByBeginKey(Transaction& tx, const std::string& project,
                                            const std::string& key) {
  return tx.First<CheckpointRow>(Where("project = $1 AND begin_key = $2"), project, key);
}

std::optional<CheckpointRow> FindBySequence(Transaction& tx, const Name& run, uint64_t sequence) {
  return tx.First<CheckpointRow>(Where("project = $1 AND run = $2 AND sequence = $3"), run.project,
                                 run.run, sequence);
}

std::vector<CheckpointRow> ListInState(Transaction& tx, CheckpointState state) {
  return tx.All<CheckpointRow>(Where("state = $1 ORDER BY began_ms, id"), state);
}

std::vector<CheckpointRow> ListWithRequestKey(Transaction& tx, const Name& scope,
                                              const std::string& key) {
  // The project is filtered afterwards. Naming it in the query would make the query planner scan
  // the project instead of using the index on the key.
  std::vector<CheckpointRow> rows = tx.All<CheckpointRow>(
      Where("delete_key = $1 AND delete_key <> '' ORDER BY run, sequence"), key);
  std::erase_if(rows, [&](const CheckpointRow& row) {
    return row.project != scope.project || (!scope.run.empty() && row.run != scope.run);
  });
  return rows;
}

std::optional<CheckpointRow> ResolveName(Transaction& tx, const Name& name) {
  switch (name.version) {
    case Name::Version::kStep:
      if (auto row = NewestCommitted(tx, name, "step = $4 AND superseded = 0", name.step))
        return row;
      return NewestCommitted(tx, name, "step = $4", name.step);
    case Name::Version::kId:
      return tx.First<CheckpointRow>(InRun("AND id = $4"), name.project, name.run,
                                     CheckpointState::kCommitted, name.id);
    case Name::Version::kTag:
      return tx.First<CheckpointRow>(
          Where("id = (SELECT checkpoint FROM tags WHERE project = $1 AND run = $2 AND tag = $3)"),
          name.project, name.run, name.tag);
    case Name::Version::kHealthy:
      return NewestCommitted(tx, name,
                             fmt::format("superseded = 0 AND damage = '' AND {}", kHealthyIfSound));
    case Name::Version::kNone:
    case Name::Version::kLatest:
      break;
  }
  return NewestCommitted(tx, name, "superseded = 0");
}

std::optional<CheckpointRow> FindRestorable(Transaction& tx, const Name& run) {
  return NewestCommitted(tx, run, "superseded = 0 AND damage = '' AND marked_bad = 0");
}

std::optional<CheckpointRow> FindNewestHealthy(Transaction& tx, const Name& run) {
  return NewestEvenIfSuperseded(tx, run, fmt::format("damage = '' AND {}", kHealthyIfSound));
}

std::optional<CheckpointRow> FindNewestWithoutNan(Transaction& tx, const Name& run) {
  return NewestEvenIfSuperseded(tx, run, "damage = '' AND nan_count = 0 AND marked_bad = 0");
}

std::optional<CheckpointRow> FindLastHealthyIfSound(Transaction& tx, const Name& run,
                                                    uint64_t sequence) {
  return NewestEvenIfSuperseded(tx, run, fmt::format("sequence < $4 AND {}", kHealthyIfSound),
                                sequence);
}

std::optional<CheckpointRow> FindPrevious(Transaction& tx, const CheckpointRow& row) {
  return NewestCommitted(tx, RunOf(row), "superseded = 0 AND sequence < $4", row.sequence);
}

std::vector<CheckpointRow> ListRun(Transaction& tx, const Name& run, CheckpointState state) {
  // The whole store has few uploads, however long the run is, so that query uses the index on the
  // state.
  const std::string sql =
      state == CheckpointState::kUploading
          ? Where("project || '' = $1 AND run = $2 AND state = $3 ORDER BY sequence")
          : InRun("ORDER BY sequence");
  return tx.All<CheckpointRow>(sql, run.project, run.run, state);
}

std::vector<CheckpointRow> ListAfter(Transaction& tx, const Name& run, uint64_t sequence) {
  return tx.All<CheckpointRow>(
      Where("project = $1 AND run = $2 AND sequence > $3 ORDER BY sequence"), run.project, run.run,
      sequence);
}

std::vector<CheckpointRow> ListUnwanted(Transaction& tx, const Name& run) {
  return tx.All<CheckpointRow>(InRun("AND unwanted = 1 ORDER BY +sequence"), run.project, run.run,
                               CheckpointState::kCommitted);
}

std::vector<CheckpointRow> ListAtStep(Transaction& tx, const Name& run, uint64_t step) {
  return tx.All<CheckpointRow>(InRun("AND step = $4 ORDER BY sequence"), run.project, run.run,
                               CheckpointState::kCommitted, step);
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

std::vector<std::string> ListUnassessed(Transaction& tx) {
  return tx.All<std::string>(
      "SELECT id FROM checkpoints WHERE +state = $1 AND inf_count > 0 AND new_inf_in IS NULL ORDER "
      "BY project, run, sequence",
      CheckpointState::kCommitted);
}

std::vector<Name> ListRuns(Transaction& tx, CheckpointState state) {
  struct RunName : Name {
    static auto Columns() {
      using Row = RunName;
      return std::tuple(TK_COLUMN(project), TK_COLUMN(run));
    }
  };
  const std::vector<RunName> runs = tx.All<RunName>(
      "SELECT DISTINCT project, run FROM checkpoints WHERE +state = $1 ORDER BY project, run",
      state);
  return {runs.begin(), runs.end()};
}

std::vector<CheckpointRow> ListRecentCommits(Transaction& tx, uint64_t limit) {
  return tx.All<CheckpointRow>(
      Where("state = $1 AND ended_ms = 0 ORDER BY committed_ms DESC LIMIT $2"),
      CheckpointState::kCommitted, limit);
}

std::optional<CheckpointRow> FindLastPublished(Transaction& tx, const Name& run) {
  const std::vector<CheckpointRow> rows = ListPublishedBetween(tx, run, 0, INT64_MAX, 1);
  return rows.empty() ? std::nullopt : std::optional(rows[0]);
}

std::optional<CheckpointRow> FindPublishedAfter(Transaction& tx, const Name& run,
                                                uint64_t position) {
  return tx.First<CheckpointRow>(InRun("AND commit_position > $4 ORDER BY commit_position LIMIT 1"),
                                 run.project, run.run, CheckpointState::kCommitted, position);
}

std::vector<CheckpointRow> ListPublishedBetween(Transaction& tx, const Name& run, uint64_t after,
                                                uint64_t before, uint64_t limit) {
  return tx.All<CheckpointRow>(
      Where("project = $1 AND run = $2 AND commit_position > $3 AND commit_position < $4 "
            "ORDER BY commit_position DESC LIMIT $5"),
      run.project, run.run, after, before, limit);
}

uint64_t LastSequence(Transaction& tx, const Name& run) {
  return tx.Number(R"sql(
SELECT MAX(sequence) FROM (
  SELECT MAX(sequence) AS sequence FROM checkpoints WHERE project = $1 AND run = $2
  UNION ALL SELECT MAX(after_sequence) FROM branches WHERE project = $1 AND run = $2
  UNION ALL SELECT MAX(sequence) FROM past_checkpoints WHERE project = $1 AND run = $2
) AS used)sql",
                   run.project, run.run);
}

std::optional<uint64_t> HighestStep(Transaction& tx, const Name& run, CheckpointState state) {
  if (state == CheckpointState::kUploading) {
    const std::vector<CheckpointRow> uploads = ListRun(tx, run, state);
    if (uploads.empty()) return std::nullopt;
    return std::ranges::max_element(uploads, {}, &CheckpointRow::step)->step;
  }
  return tx.First<uint64_t>(
      "SELECT step FROM checkpoints WHERE project = $1 AND run = $2 AND +state = $3 "
      "AND superseded = 0 ORDER BY step DESC LIMIT 1",
      run.project, run.run, state);
}

}  // namespace tensorkeep::server
