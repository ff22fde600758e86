// Filling memory from a stored checkpoint.
#pragma once

#include <span>
#include <stop_token>

#include "client/lib/progress_meter.h"
#include "client/lib/rpc/connection.h"
#include "core/manifest/source.h"
#include "tensorkeep/v1/read.pb.h"

namespace tensorkeep {

// Returns the index by which the server knows a blob of the manifest that it has sent.
inline uint32_t StoredIndexOf(const v1::OpenResponse& checkpoint, uint32_t blob) {
  return checkpoint.blob_indexes().empty() ? blob : checkpoint.blob_indexes(static_cast<int>(blob));
}

// Fills the targets in parallel batches: from the server's files where client/lib/local can, and
// otherwise by Read calls, which are retried if they break off.
Status Fetch(Connection& connection, const v1::OpenResponse& checkpoint,
             std::span<const Fill> fills, v1::ByteOrder order, ProgressMeter& meter,
             const std::stop_token& stop);

}  // namespace tensorkeep
