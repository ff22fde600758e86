// The checkpoints that stay only because a watcher has yet to be given them.
#pragma once

#include <vector>

#include "server/checkpoints/lifecycle/removal.h"
#include "server/checkpoints/state/space.h"

namespace tensorkeep::server {

struct OnlyAwaited {
  CheckpointRow row;
  // Why it would be removed if nobody were watching.
  Cause cause;
};

// Lists them for all runs, in the order of their commits. They give way to a save that needs the
// room.
std::vector<OnlyAwaited> ListOnlyAwaited(const Store& store, Transaction& tx);

// Measures the space that saves can have: all that the trash and these checkpoints hold counts as
// free.
StatusOr<Space> MeasureSpaceForSaves(Store& store, Transaction& tx);

// Removes what the run kept only for a watcher that has now moved on, or ended.
void ReleaseWatched(Store& store, Transaction& tx, const Name& run);

}  // namespace tensorkeep::server
