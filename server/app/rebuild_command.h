// `tensorkeep-server rebuild`.
#pragma once

#include "core/os/os.h"

namespace tensorkeep::server {

// Tells on standard output what was recovered, and what was not. DATA_LOSS if the catalog was
// rebuilt and some checkpoint is damaged.
Status RunRebuild(const Path& data, bool force);

}  // namespace tensorkeep::server
