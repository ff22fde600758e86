// The work that no client asks for. Any number of servers may do it at once.
#pragma once

#include <chrono>

#include "server/checkpoints/state/store.h"

namespace tensorkeep::server {

inline constexpr std::chrono::seconds kRetentionPeriod{30};

// Before a server serves. A store's only server gives up the writes that the last process left
// unfinished, and restarts all leases, since nobody could renew one while it was down.
Status Recover(Store& store);

// Ends the leases that have run out, and collects. Only reads if there is nothing to do.
Status ExpireLeases(Store& store);

// Collects, unless another server is at it.
Status CollectInTurn(Store& store);

// Applies every retention policy, since checkpoints age and readers finish, and forgets what ended
// long ago. Once in each period is enough, on one of the servers.
Status ApplyAllPolicies(Store& store);

// Applies the run's policy and collects, after a change to it. The change stands whether or not
// this works, and the periodic jobs above will retry and report. A long run's policy is left to
// them.
void TidyRun(Store& store, const Name& run);

}  // namespace tensorkeep::server
