// Projects' settings, and the space that they take.
#pragma once

#include "server/checkpoints/state/reply.h"
#include "server/checkpoints/state/store.h"
#include "tensorkeep/v1/manage.pb.h"

namespace tensorkeep::server {

StatusOr<v1::ConfigureProjectResponse> ConfigureProject(Store& store,
                                                        const v1::ConfigureProjectRequest& request);
Status GetUsage(Store& store, const v1::GetUsageRequest& request,
                Reply<v1::GetUsageResponse> reply);

}  // namespace tensorkeep::server
