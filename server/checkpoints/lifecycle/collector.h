// Freeing the space of checkpoints and uploads that have ended.
#pragma once

#include "server/checkpoints/state/store.h"

namespace tensorkeep::server {

// On success, all that had ended before the call is gone from the store, unless it is being read,
// written or backed up.
Status Collect(Store& store);

// Whether Collect would delete anything.
bool CanCollect(Transaction& tx);

}  // namespace tensorkeep::server
