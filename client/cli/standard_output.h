// Raw bytes on standard output.
#pragma once

#include <span>
#include <stop_token>

#include "client/formats/format.h"
#include "core/source.h"

namespace tensorkeep::cli {

// Refuses to put tensors on a terminal, and escapes the control characters of other blobs there. A
// reader that stops early, as `head` does, is no error.
Status WriteToStandardOutput(const Source& source, std::span<const formats::OutputPiece> pieces,
                             const std::stop_token& stop);

}  // namespace tensorkeep::cli
