// `tensorkeep-server rebuild` and `adopt`.
#pragma once

#include "server/app/rebuild.h"

namespace tensorkeep::server {

// Reports on standard output what was recovered, and what was not. Returns DATA_LOSS if the catalog
// was rebuilt and some checkpoint or label is damaged or lost.
Status RunRebuild(const Places& places, RebuildMode mode);

}  // namespace tensorkeep::server
