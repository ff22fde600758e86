// Deciding which of a run's checkpoints stay.
#pragma once

#include "server/checkpoints/state/reply.h"
#include "server/checkpoints/state/store.h"
#include "tensorkeep/v1/manage.pb.h"

namespace tensorkeep::server {

Status Retain(Store& store, const v1::RetainRequest& request, Reply<v1::RetainResponse> reply);

// The run is empty for a project's default.
StatusOr<Name> ParseScope(std::string_view scope);

// Ends the checkpoints that the run's policy, if it has one, does not keep. Does not collect.
Status ApplyPolicy(Store& store, const Name& run);

}  // namespace tensorkeep::server
