// Purging the trash automatically: when a checkpoint's time there is over, and oldest first when
// space is needed.
#pragma once

#include <string>

#include "server/checkpoints/state/space.h"

namespace tensorkeep::server {

// Purges the oldest checkpoints whose space would reduce the shortfall of a save to `project`,
// until the shortfall is covered or none is left. Returns the remaining shortfall.
Shortfall PurgeOldestTrash(Store& store, Transaction& tx, const std::string& project,
                           Shortfall shortfall);

// Purges the oldest trash while the disk would still be over 90% full after collection.
Status TrimTrashIfDiskFull(Store& store, Transaction& tx);

// Advances the trash's clock, purges expired checkpoints, and trims the trash if the disk is nearly
// full. Call it about once a second; it writes nothing if there is nothing to do.
Status MaintainTrash(Store& store);

}  // namespace tensorkeep::server
