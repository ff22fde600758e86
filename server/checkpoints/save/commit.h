// Publishing an upload.
#pragma once

#include "server/checkpoints/state/store.h"
#include "tensorkeep/v1/save.pb.h"

namespace tensorkeep::server {

StatusOr<v1::CommitResponse> Commit(Store& store, const v1::CommitRequest& request);

}  // namespace tensorkeep::server
