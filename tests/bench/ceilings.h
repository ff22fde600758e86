// The most that this machine's disk and gRPC can do, with none of Tensorkeep's work.
#pragma once

#include <string>

#include "client/lib/transport.h"
#include "core/os/os.h"
#include "server/rpc/handlers.h"

namespace tensorkeep::bench {

// Writes as much as `bytes` with direct I/O, into files of equal size, and syncs each at its end. A
// file is one block of random data over and over, so that nothing is copied. Leaves them in
// `folder`.
Status WriteToDisk(const Path& folder, Bytes bytes, int files, int threads, uint64_t block_bytes);

// A Write call that takes its messages from gRPC and drops them.
server::Handler DiscardingHandler();

// Sends `bytes` to that handler in messages of 1 MiB, without a copy.
Status SendOverWire(Transport& transport, Bytes bytes, int streams);

}  // namespace tensorkeep::bench
