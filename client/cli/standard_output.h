// Raw bytes on standard output.
#pragma once

#include <stop_token>

#include "client/formats/io/output.h"
#include "core/manifest/source.h"

namespace tensorkeep::cli {

// Streams the output. On a terminal, it refuses tensors and escapes the control characters of other
// blobs. A reader that closes the pipe early, as `head` does, is not an error.
Status WriteToStandardOutput(const Source& source, const formats::Output& output,
                             const std::stop_token& stop);

}  // namespace tensorkeep::cli
