// GGUF: keys and values, a table of tensors, and then their data. All numbers have the same byte
// order, which the version field reveals.
#pragma once

#include "client/formats/format.h"

namespace tensorkeep::formats::gguf {

extern const Format kFormat;

}  // namespace tensorkeep::formats::gguf
