// Several servers of one store as one.
#pragma once

#include <memory>
#include <vector>

#include "client/lib/rpc/transport.h"

namespace tensorkeep {

// Calls that move data go to each server in turn, and the others stay with one. A server that has
// failed is passed over for a while, unless all have. `servers` must not be empty.
std::unique_ptr<Transport> SpreadOver(std::vector<std::unique_ptr<Transport>> servers);

}  // namespace tensorkeep
