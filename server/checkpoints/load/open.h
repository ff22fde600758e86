// Opening and closing readers' leases on checkpoints.
#pragma once

#include "server/checkpoints/state/reply.h"
#include "server/checkpoints/state/store.h"
#include "tensorkeep/v1/read.pb.h"

namespace tensorkeep::server {

Status Open(Store& store, const v1::OpenRequest& request, Reply<v1::OpenResponse> reply);
StatusOr<v1::CloseResponse> Close(Store& store, const v1::CloseRequest& request);

}  // namespace tensorkeep::server
