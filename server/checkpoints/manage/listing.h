// Listing checkpoints, and the trash.
#pragma once

#include "server/checkpoints/state/reply.h"
#include "server/checkpoints/state/store.h"
#include "tensorkeep/v1/manage.pb.h"

namespace tensorkeep::server {

Status List(Store& store, const v1::ListRequest& request, Reply<v1::ListResponse> reply);

// Like DescribeCheckpoint, and adds why the checkpoint is in the trash and how long it has left.
v1::CheckpointInfo DescribeTrashed(const Store& store, Transaction& tx, const CheckpointRow& row);

}  // namespace tensorkeep::server
