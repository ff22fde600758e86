// Turning a file's recipe into a stream of bytes, in bounded memory.
#pragma once

#include <absl/functional/function_ref.h>

#include "client/formats/io/output.h"
#include "core/manifest/source.h"

namespace tensorkeep {

// Calls `write` with the bytes in order, while the next are being fetched. Bytes that fail their
// checksum never reach it.
Status StreamOutput(const Source& source, const formats::Output& output,
                    absl::FunctionRef<Status(Bytes)> write);

}  // namespace tensorkeep
