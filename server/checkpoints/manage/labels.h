// Changing the tags, marks and metrics of committed checkpoints.
#pragma once

#include "server/checkpoints/state/store.h"
#include "tensorkeep/v1/manage.pb.h"

namespace tensorkeep::server {

StatusOr<v1::LabelResponse> Label(Store& store, const v1::LabelRequest& request);

}  // namespace tensorkeep::server
