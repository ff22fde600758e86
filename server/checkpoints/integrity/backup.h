// Copying a store that is in use.
#pragma once

#include <string>
#include <unordered_set>

#include "server/checkpoints/state/reply.h"
#include "server/checkpoints/state/store.h"
#include "tensorkeep/v1/manage.pb.h"

namespace tensorkeep::server {

// `have` holds the paths that the caller already has, joined over all requests.
Status Backup(Store& store, const std::unordered_set<std::string>& have,
              Reply<v1::BackupResponse> send);

}  // namespace tensorkeep::server
