// safetensors: a 64-bit length, that much JSON, and then the tensors back to back. All
// little-endian.
#pragma once

#include "client/formats/format.h"

namespace tensorkeep::formats::safetensors {

extern const Format kFormat;
// A file of a distributed checkpoint, whose tensors are chunks of larger ones. See chunks.h.
extern const Format kChunks;

}  // namespace tensorkeep::formats::safetensors
