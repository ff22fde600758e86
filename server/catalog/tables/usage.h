// Sums over the catalog's tables.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "server/catalog/transaction.h"

namespace tensorkeep::server {

// These three count PendingBytes as reserved, and not as stored.
uint64_t TotalStoredBytes(Transaction& tx);
uint64_t TotalReservedBytes(Transaction& tx);
uint64_t ReservedBytes(Transaction& tx, const std::string& project);

// Returns, by project, the stored bytes that the collector can free now. With `with_trash`, adds
// those that it could free if the trash were emptied. Bytes that are being read never count.
std::map<std::string, uint64_t> CollectableBytes(Transaction& tx, bool with_trash);

uint64_t TrashCount(Transaction& tx);

// The counts mean the same as those of v1::Usage.
struct RunUsageRow {
  std::string run;
  uint64_t checkpoint_count = 0;
  uint64_t logical_bytes = 0;
  uint64_t stored_bytes = 0;
  uint64_t reserved_bytes = 0;
  uint64_t reclaimable_bytes = 0;
  uint64_t trash_count = 0;
  uint64_t trash_bytes = 0;

  static auto Columns() {
    using Row = RunUsageRow;
    return std::tuple(TK_COLUMN(run), TK_COLUMN(checkpoint_count), TK_COLUMN(logical_bytes),
                      TK_COLUMN(stored_bytes), TK_COLUMN(reserved_bytes),
                      TK_COLUMN(reclaimable_bytes), TK_COLUMN(trash_count), TK_COLUMN(trash_bytes));
  }
};

struct RunSummaryRow {
  std::string project;
  std::string run;
  uint64_t checkpoint_count = 0;
  uint64_t damaged_count = 0;
  int64_t last_commit_ms = 0;

  static auto Columns() {
    using Row = RunSummaryRow;
    return std::tuple(TK_COLUMN(project), TK_COLUMN(run), TK_COLUMN(checkpoint_count),
                      TK_COLUMN(damaged_count), TK_COLUMN(last_commit_ms));
  }
};

// Returns a row for each run that has a checkpoint, the run with the most recent commit first.
std::vector<RunSummaryRow> SummarizeRuns(Transaction& tx);

// Returns a row for each of the project's runs that has a checkpoint, an upload or an object,
// sorted by run.
std::vector<RunUsageRow> UsageByRun(Transaction& tx, const std::string& project);

// The bytes that uploads have stored, but that their rows and their projects' count as reserved.
struct PendingBytes {
  static PendingBytes Of(Transaction& tx);

  uint64_t total = 0;
  std::map<std::string, uint64_t> by_project;
};

}  // namespace tensorkeep::server
