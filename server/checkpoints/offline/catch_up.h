// Keeping a server's catalog and its store in step, from its start on.
#pragma once

#include <optional>

#include "server/checkpoints/offline/reconcile.h"
#include "server/checkpoints/state/store.h"

namespace tensorkeep::server {

// Does all that must precede serving. A shared catalog catches up with its store, a store of
// version 1 gets its journal, and what the last process left unfinished is finished or abandoned.
StatusOr<Reconciled> StartUp(Store& store);

// Flushes pending changes to the journal. If a shared catalog has failed over or gone back in time,
// catches it up and returns what changed. An error means that the server is not ready. Call it
// about once a second.
StatusOr<std::optional<Reconciled>> KeepCurrent(Store& store);

}  // namespace tensorkeep::server
