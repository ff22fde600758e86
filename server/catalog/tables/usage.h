// Sums over the catalog's tables.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "server/catalog/transaction.h"

namespace tensorkeep::server {

uint64_t TotalStoredBytes(Transaction& tx);
uint64_t TotalReservedBytes(Transaction& tx);
uint64_t ReservedBytes(Transaction& tx, const std::string& project);

// By project, the stored bytes that the collector can free now. With `with_trash`, also those that
// it could free if the trash were emptied. Bytes that are being read are in neither.
std::map<std::string, uint64_t> CollectableBytes(Transaction& tx, bool with_trash);

uint64_t TrashCount(Transaction& tx);

// As v1::Usage.
struct RunUsageRow {
  std::string run;
  uint64_t checkpoint_count = 0;
  uint64_t logical_bytes = 0;
  uint64_t stored_bytes = 0;
  uint64_t reserved_bytes = 0;
  uint64_t reclaimable_bytes = 0;
  uint64_t trash_count = 0;
  uint64_t trash_bytes = 0;

  auto Columns() {
    return std::tie(run, checkpoint_count, logical_bytes, stored_bytes, reserved_bytes,
                    reclaimable_bytes, trash_count, trash_bytes);
  }
};

struct RunSummaryRow {
  std::string project;
  std::string run;
  uint64_t checkpoint_count = 0;
  uint64_t damaged_count = 0;
  int64_t last_commit_ms = 0;

  auto Columns() { return std::tie(project, run, checkpoint_count, damaged_count, last_commit_ms); }
};

// For each run that has a checkpoint, the one that committed last first.
std::vector<RunSummaryRow> SummarizeRuns(Transaction& tx);

// For each run that has a checkpoint, an upload or an object, sorted.
std::vector<RunUsageRow> UsageByRun(Transaction& tx, const std::string& project);

}  // namespace tensorkeep::server
