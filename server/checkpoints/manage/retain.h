// Setting and showing the operator's retention policies.
#pragma once

#include "server/checkpoints/state/reply.h"
#include "server/checkpoints/state/store.h"
#include "tensorkeep/v1/manage.pb.h"

namespace tensorkeep::server {

Status Retain(Store& store, const v1::RetainRequest& request, Reply<v1::RetainResponse> reply);

}  // namespace tensorkeep::server
