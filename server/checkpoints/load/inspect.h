// What the segments' indexes know of each blob.
#pragma once

#include "server/checkpoints/state/reply.h"
#include "server/checkpoints/state/store.h"
#include "tensorkeep/v1/read.pb.h"

namespace tensorkeep::server {

Status Inspect(Store& store, const v1::InspectRequest& request, Reply<v1::InspectResponse> reply);

}  // namespace tensorkeep::server
