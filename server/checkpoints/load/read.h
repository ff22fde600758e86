// Serving slices of a checkpoint.
#pragma once

#include "core/wire/stream.h"
#include "server/checkpoints/state/store.h"
#include "tensorkeep/v1/read.pb.h"

namespace tensorkeep::server {

// Sends ReadResponses. Every slice is checked before the first is sent.
Status Read(Store& store, const v1::ReadRequest& request, wire::Stream& responses);

}  // namespace tensorkeep::server
