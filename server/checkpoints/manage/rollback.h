// Making an earlier checkpoint, or a superseded one, its run's latest.
#pragma once

#include "server/checkpoints/state/store.h"
#include "tensorkeep/v1/manage.pb.h"

namespace tensorkeep::server {

StatusOr<v1::RollbackResponse> Rollback(Store& store, const v1::RollbackRequest& request);

}  // namespace tensorkeep::server
