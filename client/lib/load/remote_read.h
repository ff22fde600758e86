// Loads over gRPC.
#pragma once

#include <span>

#include "client/lib/progress_meter.h"
#include "client/lib/rpc/connection.h"
#include "tensorkeep/v1/read.pb.h"

namespace tensorkeep {

// Fills one target for each slice of `request` by a Read call, and checks the bytes there. The call
// is retried if it breaks off, and `progress` then goes back to `bytes_before`.
Status ReadRemotely(Connection& connection, v1::ReadRequest request,
                    std::span<const MutableBytes> targets, ProgressMeter::Task& progress,
                    uint64_t bytes_before, const std::stop_token& stop);

}  // namespace tensorkeep
