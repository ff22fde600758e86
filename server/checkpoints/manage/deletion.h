// Deleting checkpoints on request.
#pragma once

#include "server/checkpoints/state/reply.h"
#include "server/checkpoints/state/store.h"
#include "tensorkeep/v1/manage.pb.h"

namespace tensorkeep::server {

Status Delete(Store& store, const v1::DeleteRequest& request, Reply<v1::DeleteResponse> reply);

}  // namespace tensorkeep::server
