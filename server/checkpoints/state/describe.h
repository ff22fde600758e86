// Checkpoints' rows as the protocol's messages.
#pragma once

#include "server/catalog/tables/checkpoints.h"
#include "tensorkeep/v1/checkpoint.pb.h"

namespace tensorkeep::server {

// A removed checkpoint has the tags that it had.
v1::CheckpointInfo DescribeCheckpoint(Transaction& tx, const CheckpointRow& row);

}  // namespace tensorkeep::server
