// Receiving one segment through a client's shared memory.
#pragma once

#include "core/wire/stream.h"
#include "server/checkpoints/state/store.h"

namespace tensorkeep::server {

// Like Write, for a stream of WriteSharedRequests, to which it also sends the responses.
Status WriteShared(Store& store, wire::Stream& call);

}  // namespace tensorkeep::server
