// The table of CheckpointService's calls.
#pragma once

#include <vector>

#include "server/rpc/method.h"

namespace tensorkeep::server {

struct AccessCache;
class Store;
class TicketOffice;

// Returns one Method for each call in service.proto. The arguments must outlive the result.
// Without `tickets`, local reads are not offered.
std::vector<Method> CheckpointMethods(Store& store, AccessCache& cache, TicketOffice* tickets);

}  // namespace tensorkeep::server
