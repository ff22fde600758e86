// Listing checkpoints, and the trash.
#pragma once

#include "server/checkpoints/state/reply.h"
#include "server/checkpoints/state/store.h"
#include "tensorkeep/v1/manage.pb.h"

namespace tensorkeep::server {

Status List(Store& store, const v1::ListRequest& request, Reply<v1::ListResponse> reply);

// As DescribeCheckpoint, with why it is in the trash and for how long.
v1::CheckpointInfo DescribeTrashed(const Store& store, Transaction& tx, const CheckpointRow& row);

}  // namespace tensorkeep::server
