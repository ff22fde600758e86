// Leases on background jobs: what some server is doing now, so that the others need not, or must
// wait. The table is called `turns`.
#pragma once

#include <cstdint>
#include <string>

#include "server/catalog/transaction.h"

namespace tensorkeep::server {

// Forgets the leases that have run out. False if someone has this one.
bool TakeJobLease(Transaction& tx, const std::string& job, const std::string& subject,
                  const Hash& holder, int64_t until_ms);
// False if it has run out.
bool ExtendJobLease(Transaction& tx, const Hash& holder, int64_t until_ms);
void EndJobLease(Transaction& tx, const Hash& holder);

// For any subject.
bool IsUnderWay(Transaction& tx, const std::string& job);

}  // namespace tensorkeep::server
