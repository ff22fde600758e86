// Tells a client on this host where the slices of a checkpoint lie in the store's files. The client
// opens those with its own permissions, so it gains no access that it did not have.
#pragma once

#include "server/checkpoints/state/reply.h"
#include "server/checkpoints/state/store.h"
#include "tensorkeep/v1/read.pb.h"

namespace tensorkeep::server {

Status Locate(Store& store, const v1::LocateRequest& request, Reply<v1::LocateResponse> reply);

}  // namespace tensorkeep::server
