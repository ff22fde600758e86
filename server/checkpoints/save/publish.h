// The transaction that makes an upload a checkpoint.
#pragma once

#include "server/checkpoints/state/store.h"
#include "tensorkeep/v1/save.pb.h"

namespace tensorkeep::server {

// `row` must be ready to commit, except for its state. Checks the job's terms, takes its branch,
// assigns its step and tag, removes what it replaces, and applies retention. The removals are
// recorded with the row's id as their request key. Fills in the response's fields about the branch.
Status Publish(Store& store, Transaction& tx, CheckpointRow row, v1::CommitResponse& response);

}  // namespace tensorkeep::server
