// Converts checkpoints' rows to the protocol's messages.
#pragma once

#include "server/catalog/tables/checkpoints.h"
#include "tensorkeep/v1/checkpoint.pb.h"

namespace tensorkeep::server {

// For a removed checkpoint, the result lists the tags that it had before its removal.
v1::CheckpointInfo DescribeCheckpoint(Transaction& tx, const CheckpointRow& row);

}  // namespace tensorkeep::server
