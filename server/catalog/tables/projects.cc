#include "server/catalog/tables/projects.h"

#include "server/catalog/tables/revisions.h"
#include "server/catalog/tables/usage.h"

namespace tensorkeep::server {
namespace {

constexpr int64_t kMinuteMs = 60'000;
constexpr int64_t kWeekMinutes = int64_t{7} * 24 * 60;

}  // namespace

ProjectRow GetProject(Transaction& tx, const std::string& name) {
  return tx.First<ProjectRow>("SELECT * FROM projects WHERE name = $1", name)
      .value_or(ProjectRow{name});
}

void PutProjectSettings(Transaction& tx, const ProjectRow& row) {
  AddProjectIfNew(tx, row.name);
  tx.Update("projects", row, &ProjectRow::name, &ProjectRow::quota_bytes, &ProjectRow::compress,
            &ProjectRow::delta);
  tx.NoteChange(ScopeSubject({row.name}));
}

void AddProjectIfNew(Transaction& tx, const std::string& name) {
  tx.Insert("projects", ProjectRow{name}, "ON CONFLICT (name) DO NOTHING");
}

std::vector<ProjectRow> ListProjects(Transaction& tx) {
  return tx.All<ProjectRow>("SELECT * FROM projects ORDER BY name");
}

void AddStoredBytes(Transaction& tx, const std::string& project, int64_t change) {
  tx.Run("UPDATE projects SET stored_bytes = stored_bytes + $2 WHERE name = $1", project, change);
}

void RecountStoredBytes(Transaction& tx) {
  tx.Run(
      "UPDATE projects SET stored_bytes = "
      "COALESCE((SELECT SUM(bytes) FROM objects WHERE project = projects.name), 0)");
  const PendingBytes pending = PendingBytes::Of(tx);
  for (const auto& [project, bytes] : pending.by_project)
    AddStoredBytes(tx, project, -static_cast<int64_t>(bytes));
}

void NoteUsage(Transaction& tx, const std::string& project) {
  const int64_t minute = tx.now_ms() / kMinuteMs;
  tx.Run(
      "INSERT INTO usage_history (project, minute, stored_bytes) VALUES ($1, $2, $3) ON CONFLICT "
      "(project, minute) DO UPDATE SET "
      "stored_bytes = $3",
      project, minute, GetProject(tx, project).stored_bytes);
  tx.Run("DELETE FROM usage_history WHERE project = $1 AND minute < $2", project,
         minute - kWeekMinutes);
}

std::vector<UsageNote> UsageHistory(Transaction& tx, const std::string& project) {
  return tx.All<UsageNote>(R"sql(
SELECT minute * $2 AS unix_ms, stored_bytes FROM usage_history WHERE project = $1 AND minute IN (
  SELECT MAX(minute) FROM usage_history WHERE project = $1 GROUP BY minute / 60
  UNION SELECT MIN(minute) FROM usage_history WHERE project = $1
) ORDER BY minute)sql",
                           project, kMinuteMs);
}

double GrowthBytesPerSecond(Transaction& tx, const std::string& project) {
  struct Note {
    int64_t minute = 0;
    int64_t stored_bytes = 0;
    static auto Columns() {
      using Row = Note;
      return std::tuple(TK_COLUMN(minute), TK_COLUMN(stored_bytes));
    }
  };
  const int64_t minute = tx.now_ms() / kMinuteMs;
  const auto note_at_end = [&](std::string_view direction) {
    return tx.First<Note>(fmt::format("SELECT minute, stored_bytes FROM usage_history WHERE "
                                      "project = $1 AND minute >= $2 ORDER BY minute {} LIMIT 1",
                                      direction),
                          project, minute - kWeekMinutes);
  };
  const std::optional<Note> oldest = note_at_end("ASC");
  const std::optional<Note> newest = note_at_end("DESC");
  if (!oldest || !newest || oldest->minute >= minute) return 0;
  return static_cast<double>(newest->stored_bytes - oldest->stored_bytes) /
         static_cast<double>(60 * (minute - oldest->minute));
}

double TotalGrowth(Transaction& tx) {
  double bytes_per_second = 0;
  for (const ProjectRow& project : ListProjects(tx))
    bytes_per_second += GrowthBytesPerSecond(tx, project.name);
  return bytes_per_second;
}

}  // namespace tensorkeep::server
