// safetensors: a 64-bit length, that much JSON, and then the tensors back to back. All
// little-endian.
#pragma once

#include "client/formats/format.h"

namespace tensorkeep::formats::safetensors {

extern const Format kFormat;

}  // namespace tensorkeep::formats::safetensors
