// Repairing a damaged object with a copy that a client sends.
#pragma once

#include "core/wire/stream.h"
#include "server/checkpoints/state/store.h"

namespace tensorkeep::server {

// Reads RepairRequests from the stream. The checkpoints stay marked as damaged until they are
// verified again.
Status Repair(Store& store, wire::Stream& requests);

}  // namespace tensorkeep::server
