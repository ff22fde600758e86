// Keeping a server's catalog and its store in step, from its start on.
#pragma once

#include <optional>

#include "server/checkpoints/offline/reconcile.h"
#include "server/checkpoints/state/store.h"

namespace tensorkeep::server {

// All that comes before serving. A shared catalog catches up with its store, a store of version 1
// gets its journal, and what the last process left unfinished is finished or given up.
StatusOr<Reconciled> StartUp(Store& store);

// Gives the journal what it lacks. If a shared catalog has failed over or gone back in time, it
// catches up, and the result says how. An error is why the server is not ready. To be called
// about once a second.
StatusOr<std::optional<Reconciled>> KeepCurrent(Store& store);

}  // namespace tensorkeep::server
