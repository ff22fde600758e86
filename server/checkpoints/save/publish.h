// The transaction that makes an upload a checkpoint.
#pragma once

#include "server/checkpoints/state/store.h"
#include "tensorkeep/v1/save.pb.h"

namespace tensorkeep::server {

// `row` is the upload as it is to be committed, but for its state. Checks its job's terms, takes
// its branch, gives it its names, removes what it replaces, and applies retention. The removals are
// recorded under the row's id. Fills in what the response says of the branch.
Status Publish(Store& store, Transaction& tx, CheckpointRow row, v1::CommitResponse& response);

}  // namespace tensorkeep::server
