// Choosing the checkpoint that a job restores.
#pragma once

#include "server/checkpoints/state/store.h"
#include "tensorkeep/v1/read.pb.h"

namespace tensorkeep::server {

StatusOr<v1::GetResumePointResponse> GetResumePoint(Store& store,
                                                    const v1::GetResumePointRequest& request);

}  // namespace tensorkeep::server
