// Commits that were cut off, and that their clients have not repeated.
#pragma once

#include "server/checkpoints/state/store.h"

namespace tensorkeep::server {

enum class Settling : uint8_t {
  // Those whose upload's lease has run out.
  kExpired,
  // For a store's only server, before it serves.
  kAll,
};

// Finishes each whose record is whole, and gives up the record of each other, which leaves its
// upload to its lease. Only reads if there is nothing to do.
Status SettleCommits(Store& store, Settling which);

}  // namespace tensorkeep::server
