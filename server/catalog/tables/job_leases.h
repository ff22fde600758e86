// Leases on background jobs. A lease tells other servers that one server is doing a job, so that
// they skip it or wait. The table is called `turns`.
#pragma once

#include <cstdint>
#include <string>

#include "server/catalog/transaction.h"

namespace tensorkeep::server {

// Deletes expired leases, and then takes this one. Returns false if it is already held.
bool TakeJobLease(Transaction& tx, const std::string& job, const std::string& subject,
                  const Hash& holder, int64_t until_ms);
// Returns false if the holder's lease has expired.
bool ExtendJobLease(Transaction& tx, const Hash& holder, int64_t until_ms);
void EndJobLease(Transaction& tx, const Hash& holder);

// Whether any server holds an unexpired lease on this job, for any subject.
bool IsJobLeaseHeld(Transaction& tx, const std::string& job);

}  // namespace tensorkeep::server
