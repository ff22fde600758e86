// The most that gRPC can carry on this machine, with none of Tensorkeep's work.
#pragma once

#include "client/lib/rpc/transport.h"
#include "server/rpc/method.h"

namespace tensorkeep::bench {

// A Write call that takes its messages from gRPC and drops them.
server::Method DiscardingMethod();

// Sends `bytes` to that handler in messages of 1 MiB, without a copy.
Status SendOverWire(Transport& transport, Bytes bytes, int streams);

}  // namespace tensorkeep::bench
