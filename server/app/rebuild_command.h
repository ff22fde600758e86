// `tensorkeep-server rebuild`.
#pragma once

#include "server/app/storage.h"

namespace tensorkeep::server {

// Tells on standard output what was recovered, and what was not. DATA_LOSS if the catalog was
// rebuilt and some checkpoint is damaged.
Status RunRebuild(const Places& places, bool force);

}  // namespace tensorkeep::server
