// GGUF: keys and values, a table of tensors, and then their data. Every number is in one order,
// which the version field gives away.
#pragma once

#include "client/formats/format.h"

namespace tensorkeep::formats::gguf {

extern const Format kFormat;

}  // namespace tensorkeep::formats::gguf
