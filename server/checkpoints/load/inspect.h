// Reporting each blob's statistics from the segments' indexes.
#pragma once

#include "server/checkpoints/state/reply.h"
#include "server/checkpoints/state/store.h"
#include "tensorkeep/v1/read.pb.h"

namespace tensorkeep::server {

Status Inspect(Store& store, const v1::InspectRequest& request, Reply<v1::InspectResponse> reply);

}  // namespace tensorkeep::server
