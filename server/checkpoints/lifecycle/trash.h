// How checkpoints leave the trash unasked: when their time is over, and oldest first when room is
// needed.
#pragma once

#include <string>

#include "server/checkpoints/state/space.h"

namespace tensorkeep::server {

// Purges the oldest checkpoints that help against the shortfall of a save to `project`, until it is
// made up or none is left. Returns what remains of it.
Shortfall GiveWay(Store& store, Transaction& tx, const std::string& project, Shortfall shortfall);

// Has the trash give way while the disk, once collected, would be over 90% full.
Status RelieveDisk(Store& store, Transaction& tx);

// Keeps the trash's clock running, purges what is due, and relieves the disk. To be called about
// once a second; it only reads if there is nothing to do.
Status TendTrash(Store& store);

}  // namespace tensorkeep::server
