// Load balancing and failover across the servers of one store.
#pragma once

#include <memory>
#include <vector>

#include "client/lib/rpc/transport.h"

namespace tensorkeep {

// Returns a transport that sends bulk calls to the servers round-robin, and keeps other calls on
// one server. A server that has failed is skipped for a while, unless all have failed. `servers`
// must not be empty.
std::unique_ptr<Transport> SpreadOver(std::vector<std::unique_ptr<Transport>> servers);

}  // namespace tensorkeep
