// Checking every stored byte of a checkpoint.
#pragma once

#include "server/checkpoints/state/reply.h"
#include "server/checkpoints/state/store.h"
#include "tensorkeep/v1/read.pb.h"

namespace tensorkeep::server {

Status Verify(Store& store, const v1::VerifyRequest& request, Reply<v1::VerifyResponse> reply);

// Like Verify, and also returns the checkpoint's row, updated with the result.
StatusOr<CheckpointRow> CheckAndRecord(Store& store, const std::string& id,
                                       Reply<v1::VerifyResponse> reply);

}  // namespace tensorkeep::server
