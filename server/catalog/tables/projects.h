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
  // The sum over its objects, dead ones included until they are deleted.
  uint64_t stored_bytes = 0;
  std::optional<uint64_t> quota_bytes;
  bool compress = false;

  static auto Columns() {
    using Row = ProjectRow;
    return std::tuple(TK_COLUMN(name), TK_COLUMN(stored_bytes), TK_COLUMN(quota_bytes),
                      TK_COLUMN(compress));
  }
};

// A project that has not been used is empty, and has the default settings.
ProjectRow GetProject(Transaction& tx, const std::string& name);
void PutProjectSettings(Transaction& tx, const ProjectRow& row);
void AddProjectIfNew(Transaction& tx, const std::string& name);
// Those that have been used, sorted.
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
// The last note of each hour, and the very first; the oldest first.
std::vector<UsageNote> UsageHistory(Transaction& tx, const std::string& project);
// From the oldest note to the newest, over the time since the oldest.
double GrowthBytesPerSecond(Transaction& tx, const std::string& project);
// The same, over all projects.
double TotalGrowth(Transaction& tx);

}  // namespace tensorkeep::server
