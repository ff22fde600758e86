// Freeing the space of checkpoints and uploads that have ended.
#pragma once

#include <span>
#include <string>

#include "server/checkpoints/state/store.h"

namespace tensorkeep::server {

// On success, all that had ended before the call is gone from the store, unless it is being read,
// written or backed up.
Status Collect(Store& store);

// The same for a caller that has ended these checkpoints or uploads. It is not told of other
// objects that cannot be deleted.
Status CollectFor(Store& store, std::span<const std::string> ids);

// Whether Collect would delete anything.
bool CanCollect(Transaction& tx);

}  // namespace tensorkeep::server
