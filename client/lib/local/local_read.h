// Loads on the server's own host: the client reads the segments itself, straight into its memory.
#pragma once

#include <span>
#include <stop_token>
#include <vector>

#include "client/lib/progress_meter.h"
#include "client/lib/rpc/connection.h"
#include "core/base/bytes.h"
#include "tensorkeep/v1/read.pb.h"

namespace tensorkeep {

// Fills one target for each slice of `request` with little-endian bytes, and checks them there.
// Returns, for each slice, whether that worked. The others must be fetched with Read, which also
// lets the server record any damage. Fails only if Read would: the server is away, or `stop` is
// set.
StatusOr<std::vector<bool>> ReadLocally(Connection& connection, const v1::LocateRequest& request,
                                        std::span<const MutableBytes> targets,
                                        ProgressMeter::Task& progress, const std::stop_token& stop);

}  // namespace tensorkeep
