// Describing committed checkpoints.
#pragma once

#include "server/checkpoints/state/reply.h"
#include "server/checkpoints/state/store.h"
#include "tensorkeep/v1/manage.pb.h"

namespace tensorkeep::server {

v1::CheckpointInfo DescribeCheckpoint(Transaction& tx, const CheckpointRow& row);

Status List(Store& store, const v1::ListRequest& request, Reply<v1::ListResponse> reply);

}  // namespace tensorkeep::server
