// Background maintenance. Any number of servers may do it at once.
#pragma once

#include <chrono>

#include "server/checkpoints/state/store.h"

namespace tensorkeep::server {

inline constexpr std::chrono::seconds kRetentionPeriod{30};

// Call this before serving. It checks the checkpoints that come from version 1 or from a rebuild
// for new Inf. A store's only server also abandons the writes that the last process left
// unfinished, and restarts all leases, since nobody could renew one while it was down.
Status Recover(Store& store);

// Keeps Store::WatchedSinceMs up to date. To be called every second.
Status WatchClock(Store& store);

// Ends the expired leases of readers and uploads, and then collects. Writes nothing if there is
// nothing to do.
Status ExpireLeases(Store& store);

// Deletes dead objects. Returns at once if another server holds the collection lease.
Status CollectUnderLease(Store& store);

// Applies every retention policy, since checkpoints age and readers finish, and forgets what ended
// long ago. One of the servers should call this periodically.
Status ApplyAllPolicies(Store& store);

}  // namespace tensorkeep::server
