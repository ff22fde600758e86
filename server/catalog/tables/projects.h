// Projects: their settings, and their stored bytes now and in the past.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "server/catalog/transaction.h"

namespace tensorkeep::server {

struct ProjectRow {
  std::string name;
  // The total size of the project's objects, including dead ones until they are deleted. It lacks
  // PendingBytes.
  uint64_t stored_bytes = 0;
  std::optional<uint64_t> quota_bytes;
  bool compress = false;
  bool delta = false;

  bool has_settings() const { return quota_bytes || compress || delta; }

  static auto Columns() {
    using Row = ProjectRow;
    return std::tuple(TK_COLUMN(name), TK_COLUMN(stored_bytes), TK_COLUMN(quota_bytes),
                      TK_COLUMN(compress), TK_COLUMN(delta));
  }
};

// A project that has not been used is empty, and has the default settings.
ProjectRow GetProject(Transaction& tx, const std::string& name);
void PutProjectSettings(Transaction& tx, const ProjectRow& row);
void AddProjectIfNew(Transaction& tx, const std::string& name);
// Returns the projects that have been used, sorted by name.
std::vector<ProjectRow> ListProjects(Transaction& tx);
void AddStoredBytes(Transaction& tx, const std::string& project, int64_t change);

// Sets every project's stored bytes from the rows of its objects.
void RecountStoredBytes(Transaction& tx);

// Notes the project's stored bytes for this minute, and forgets notes older than a week.
void NoteUsage(Transaction& tx, const std::string& project);
struct UsageNote {
  int64_t unix_ms = 0;
  uint64_t stored_bytes = 0;
  static auto Columns() {
    using Row = UsageNote;
    return std::tuple(TK_COLUMN(unix_ms), TK_COLUMN(stored_bytes));
  }
};
// Returns the project's first note and the last note of each hour, the oldest first.
std::vector<UsageNote> UsageHistory(Transaction& tx, const std::string& project);
// Returns the change in stored bytes from the last week's oldest note to its newest, divided by the
// age of the oldest.
double GrowthBytesPerSecond(Transaction& tx, const std::string& project);
// Returns the sum of GrowthBytesPerSecond over all projects.
double TotalGrowth(Transaction& tx);

}  // namespace tensorkeep::server
