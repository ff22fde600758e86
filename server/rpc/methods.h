// The table of CheckpointService's calls.
#pragma once

#include <vector>

#include "server/rpc/method.h"

namespace tensorkeep::server {

struct AccessCache;
class Store;

// Returns one Method for each call in service.proto. The arguments must outlive the result.
std::vector<Method> CheckpointMethods(Store& store, AccessCache& cache);

}  // namespace tensorkeep::server
