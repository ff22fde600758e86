// Giving a watcher each of a run's checkpoints, in the order of their commits.
#pragma once

#include "server/checkpoints/state/store.h"
#include "tensorkeep/v1/watch.pb.h"

namespace tensorkeep::server {

// The cursor is the caller's, so a retry gets the same answer from any server. The catalog records
// only what must be kept for the watcher.
StatusOr<v1::WatchResponse> Watch(Store& store, const v1::WatchRequest& request);

}  // namespace tensorkeep::server
