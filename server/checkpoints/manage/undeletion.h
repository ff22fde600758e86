// Bringing checkpoints back from the trash.
#pragma once

#include "server/checkpoints/state/reply.h"
#include "server/checkpoints/state/store.h"
#include "tensorkeep/v1/manage.pb.h"

namespace tensorkeep::server {

Status Undelete(Store& store, const v1::UndeleteRequest& request,
                Reply<v1::UndeleteResponse> reply);

}  // namespace tensorkeep::server
