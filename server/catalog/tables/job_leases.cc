#include "server/catalog/tables/job_leases.h"

namespace tensorkeep::server {

bool TakeJobLease(Transaction& tx, const std::string& job, const std::string& subject,
                  const Hash& holder, int64_t until_ms) {
  tx.Run("DELETE FROM turns WHERE until_ms <= $1", tx.now_ms());
  return tx.Number(
             "INSERT INTO turns (job, subject, holder, until_ms) VALUES ($1, $2, $3, $4) ON "
             "CONFLICT DO NOTHING RETURNING 1",
             job, subject, holder, until_ms) != 0;
}

bool ExtendJobLease(Transaction& tx, const Hash& holder, int64_t until_ms) {
  return tx.Number("UPDATE turns SET until_ms = $2 WHERE holder = $1 AND until_ms > $3 RETURNING 1",
                   holder, until_ms, tx.now_ms()) != 0;
}

void EndJobLease(Transaction& tx, const Hash& holder) {
  tx.Run("DELETE FROM turns WHERE holder = $1", holder);
}

bool IsJobLeaseHeld(Transaction& tx, const std::string& job) {
  return tx.Number("SELECT 1 FROM turns WHERE job = $1 AND until_ms > $2 LIMIT 1", job,
                   tx.now_ms()) != 0;
}

}  // namespace tensorkeep::server
