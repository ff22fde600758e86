// Moving all that one store holds into another.
#pragma once

#include <functional>

#include "server/checkpoints/state/store.h"

namespace tensorkeep::server {

// Copies the objects, and then the catalog in one transaction; changes nothing in `from`. Neither
// may be in service, and `to` must be empty but for what a run that was cut off left there.
// Then it reads each checkpoint back from `to`, and tells how it found it.
Status Migrate(Store& from, Store& to, const std::function<void(const CheckpointRow&)>& on_checked);

}  // namespace tensorkeep::server
