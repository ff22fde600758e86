// Filling memory from a stored checkpoint.
#pragma once

#include <span>
#include <stop_token>

#include "client/lib/progress_meter.h"
#include "client/lib/rpc/connection.h"
#include "core/manifest/source.h"
#include "tensorkeep/v1/read.pb.h"

namespace tensorkeep {

// Fills the targets in parallel batches: from the server's files where client/lib/local can, and
// otherwise by Read calls, which are retried if they break off.
Status Fetch(Connection& connection, const v1::OpenResponse& checkpoint,
             std::span<const Fill> fills, v1::ByteOrder order, ProgressMeter& meter,
             const std::stop_token& stop);

}  // namespace tensorkeep
