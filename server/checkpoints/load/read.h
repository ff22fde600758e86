// Serving slices of a checkpoint.
#pragma once

#include "core/wire/stream.h"
#include "server/checkpoints/state/store.h"
#include "tensorkeep/v1/read.pb.h"

namespace tensorkeep::server {

// Streams the slices as ReadResponses. All slices are validated before any data is sent.
Status Read(Store& store, const v1::ReadRequest& request, wire::Stream& responses);

}  // namespace tensorkeep::server
