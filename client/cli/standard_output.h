// Raw bytes on standard output.
#pragma once

#include <stop_token>

#include "client/formats/io/output.h"
#include "core/manifest/source.h"

namespace tensorkeep::cli {

// Refuses to put tensors on a terminal, and escapes the control characters of other blobs there. A
// reader that stops early, as `head` does, is no error.
Status WriteToStandardOutput(const Source& source, const formats::Output& output,
                             const std::stop_token& stop);

}  // namespace tensorkeep::cli
