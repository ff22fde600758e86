#include "server/catalog/tables/watchers.h"

namespace tensorkeep::server {

void PutWatcher(Transaction& tx, const WatcherRow& row) {
  tx.Insert("watchers", row,
            "ON CONFLICT (id) DO UPDATE SET commit_position = excluded.commit_position, "
            "until_ms = excluded.until_ms");
}

void RemoveWatcher(Transaction& tx, const std::string& id) {
  tx.Run("DELETE FROM watchers WHERE id = $1", id);
}

std::optional<WatcherRow> FindWatcher(Transaction& tx, const std::string& id) {
  return tx.First<WatcherRow>("SELECT * FROM watchers WHERE id = $1", id);
}

std::vector<WatcherRow> ListWatchers(Transaction& tx) {
  return tx.All<WatcherRow>("SELECT * FROM watchers ORDER BY project, run");
}

uint64_t AwaitedAfter(Transaction& tx, const Name& run) {
  return tx
      .First<uint64_t>(
          "SELECT commit_position FROM watchers WHERE project = $1 AND run = $2 "
          "ORDER BY commit_position LIMIT 1",
          run.project, run.run)
      .value_or(INT64_MAX);
}

}  // namespace tensorkeep::server
