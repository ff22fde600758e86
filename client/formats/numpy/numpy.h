// NumPy's files. Each array states its own byte order.
#pragma once

#include "client/formats/format.h"

namespace tensorkeep::formats::numpy {

// One array, behind a header that is a Python literal.
extern const Format kNpy;
// A zip archive of .npy files.
extern const Format kNpz;

}  // namespace tensorkeep::formats::numpy
