// Moving all that one store holds into another.
#pragma once

#include <functional>

#include "server/checkpoints/state/store.h"

namespace tensorkeep::server {

// Copies the objects, and then the catalog in one transaction. Changes nothing in `from`. Neither
// store may be in service, and `to` must be empty except for what an interrupted migration left
// there. Finally verifies each checkpoint in `to`, and passes its row to `on_checked`.
Status Migrate(Store& from, Store& to, const std::function<void(const CheckpointRow&)>& on_checked);

}  // namespace tensorkeep::server
