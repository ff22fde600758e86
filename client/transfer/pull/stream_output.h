// Turning a file's recipe into a stream of bytes, in bounded memory.
#pragma once

#include <absl/functional/function_ref.h>

#include "client/formats/io/output.h"
#include "core/manifest/source.h"

namespace tensorkeep {

// Calls `write` with the output's bytes in order, while fetching ahead. Bytes that fail their
// checksum are never passed to `write`.
Status StreamOutput(const Source& source, const formats::Output& output,
                    absl::FunctionRef<Status(Bytes)> write);

// The same for several outputs, one after another, fetching ahead across them. `begin` is called
// with each output's index before its first byte, even if it has none.
Status StreamOutputs(const Source& source, std::span<const formats::Output* const> outputs,
                     absl::FunctionRef<Status(size_t)> begin,
                     absl::FunctionRef<Status(Bytes)> write);

}  // namespace tensorkeep
