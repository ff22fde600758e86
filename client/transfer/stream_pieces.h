// Turning a list of pieces into a stream of bytes, in bounded memory.
#pragma once

#include <span>

#include <absl/functional/function_ref.h>

#include "client/formats/format.h"
#include "core/source.h"

namespace tensorkeep {

// Calls `write` with the bytes in order, while the next are being fetched. Bytes that fail their
// checksum never reach it.
Status StreamPieces(const Source& source, std::span<const formats::OutputPiece> pieces,
                    absl::FunctionRef<Status(Bytes)> write);

}  // namespace tensorkeep
