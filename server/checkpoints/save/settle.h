// Settling commits that were interrupted, and that their clients have not retried.
#pragma once

#include "server/checkpoints/state/store.h"

namespace tensorkeep::server {

enum class Settling : uint8_t {
  // Settle the commits whose upload's lease has expired.
  kExpired,
  // Settle all open commits. This is for a store's only server, before it serves.
  kAll,
};

// Finishes each commit whose record is complete. For any other, abandons the record, and leaves the
// upload to expire with its lease. Writes nothing if there is nothing to do.
Status SettleCommits(Store& store, Settling which);

}  // namespace tensorkeep::server
