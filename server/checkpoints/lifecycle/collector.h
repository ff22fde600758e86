// Freeing the space of checkpoints and uploads that have ended.
#pragma once

#include <span>
#include <string>

#include "server/checkpoints/state/store.h"

namespace tensorkeep::server {

// Deletes dead objects. On success, every checkpoint and upload that ended before the call is gone
// from the object store, unless it is being read, written or backed up.
Status Collect(Store& store);

// Like Collect, but reports an error only if it affects the checkpoints or uploads in `ids`.
Status CollectFor(Store& store, std::span<const std::string> ids);

// Whether Collect would delete anything.
bool CanCollect(Transaction& tx);

}  // namespace tensorkeep::server
