// Receiving one segment.
#pragma once

#include "core/wire/stream.h"
#include "server/checkpoints/state/store.h"

namespace tensorkeep::server {

// Reads WriteRequests from the stream. OK means that the segment is durable and recorded.
Status Write(Store& store, wire::Stream& requests);

}  // namespace tensorkeep::server
