// Who is watching which run, and how far each has got. Like a reader's lease, a watcher stays in
// force until it is removed, and is not journaled.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/manifest/name.h"
#include "server/catalog/transaction.h"

namespace tensorkeep::server {

struct WatcherRow {
  // Also the id of the lease on the checkpoint that the watcher has been given, if any.
  std::string id;
  std::string project;
  std::string run;
  // The watcher has finished with the checkpoints up to this CheckpointRow::position.
  uint64_t position = 0;
  int64_t until_ms = 0;

  static auto Columns() {
    using Row = WatcherRow;
    return std::tuple(TK_COLUMN(id), TK_COLUMN(project), TK_COLUMN(run),
                      Column("commit_position", &Row::position), TK_COLUMN(until_ms));
  }
};

// Adds the watcher, or updates it.
void PutWatcher(Transaction& tx, const WatcherRow& row);
void RemoveWatcher(Transaction& tx, const std::string& id);
std::optional<WatcherRow> FindWatcher(Transaction& tx, const std::string& id);
std::vector<WatcherRow> ListWatchers(Transaction& tx);

// Returns the position of the run's slowest watcher, after which all checkpoints are awaited. That
// is INT64_MAX if the run has no watcher.
uint64_t AwaitedAfter(Transaction& tx, const Name& run);

}  // namespace tensorkeep::server
