// Sending a range of a virtual file, in memory that all downloads share.
#pragma once

#include <absl/functional/function_ref.h>

#include "client/transfer/pull/output_reader.h"

namespace tensorkeep {

// Passes the range to `write` in order, while it reads ahead. Bytes that fail their checksum are
// never passed.
Status Download(const OutputReader& file, uint64_t offset, uint64_t size,
                absl::FunctionRef<Status(Bytes)> write);

}  // namespace tensorkeep
