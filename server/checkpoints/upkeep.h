// The work that no client asks for.
#pragma once

#include "server/checkpoints/store.h"

namespace tensorkeep::server {

// For the only server of a store, before it serves. Gives up the writes that the last process left
// unfinished, and restarts all leases, since nobody could renew one while it was down.
Status Recover(Store& store);

// Ends the leases that have run out, and collects. Cheap when there is nothing to do.
Status ExpireLeases(Store& store);

// Applies every retention policy, since checkpoints age and readers finish.
Status ApplyAllPolicies(Store& store);

// Applies the run's policy and collects, after a change to it. The change stands whether or not
// this works, and the periodic jobs above will retry and report. A long run's policy is left to
// them.
void TidyRun(Store& store, const Name& run);

}  // namespace tensorkeep::server
