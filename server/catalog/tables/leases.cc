#include "server/catalog/tables/leases.h"

namespace tensorkeep::server {

void PutLease(Transaction& tx, const std::string& id, const std::string& checkpoint,
              int64_t until_ms) {
  tx.Run(
      "INSERT INTO leases (id, checkpoint, until_ms) VALUES ($1, $2, $3) ON CONFLICT (id) DO "
      "UPDATE SET until_ms = $3",
      id, checkpoint, until_ms);
}

void RemoveLease(Transaction& tx, const std::string& id) {
  tx.Run("DELETE FROM leases WHERE id = $1", id);
}

void RemoveExpiredLeases(Transaction& tx) {
  tx.Run("DELETE FROM leases WHERE until_ms <= $1", tx.now_ms());
  tx.Run("DELETE FROM watchers WHERE until_ms <= $1", tx.now_ms());
}

bool HasExpiredLease(Transaction& tx) {
  return tx.Number(
             "SELECT 1 FROM leases WHERE until_ms <= $1 "
             "UNION ALL SELECT 1 FROM watchers WHERE until_ms <= $1 LIMIT 1",
             tx.now_ms()) != 0;
}

void ExtendAllLeases(Transaction& tx, int64_t until_ms) {
  tx.Run("UPDATE leases SET until_ms = $1", until_ms);
  tx.Run("UPDATE watchers SET until_ms = $1", until_ms);
}

std::optional<std::string> FindLease(Transaction& tx, const std::string& id) {
  return tx.First<std::string>("SELECT checkpoint FROM leases WHERE id = $1", id);
}

bool IsBeingRead(Transaction& tx, const std::string& checkpoint) {
  return tx.Number("SELECT 1 FROM leases WHERE checkpoint = $1 LIMIT 1", checkpoint) != 0;
}

std::vector<std::string> ListBeingRead(Transaction& tx) {
  return tx.All<std::string>("SELECT DISTINCT checkpoint FROM leases");
}

}  // namespace tensorkeep::server
