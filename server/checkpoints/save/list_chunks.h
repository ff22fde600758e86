// Listing the checksums of a base checkpoint, from which a writer makes its claims.
#pragma once

#include "server/checkpoints/state/reply.h"
#include "server/checkpoints/state/store.h"
#include "tensorkeep/v1/save.pb.h"

namespace tensorkeep::server {

Status ListChunks(Store& store, const v1::ListChunksRequest& request,
                  Reply<v1::ListChunksResponse> reply);

}  // namespace tensorkeep::server
