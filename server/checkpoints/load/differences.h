// Sends a reader only how a checkpoint differs from the version that it has.
#pragma once

#include "server/checkpoints/state/reply.h"
#include "server/checkpoints/state/store.h"
#include "tensorkeep/v1/read.pb.h"

namespace tensorkeep::server {

// Each difference is kept in the server's MemoryCache, so readers that take the same step share one
// computation.
Status ReadDifferences(Store& store, const v1::ReadDifferencesRequest& request,
                       Reply<v1::ReadDifferencesResponse> reply);

}  // namespace tensorkeep::server
