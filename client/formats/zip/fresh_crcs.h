// Copying a pushed archive whose values have changed, without moving any of its bytes.
#pragma once

#include <cstdint>

#include "client/formats/pushed_file.h"

namespace tensorkeep::formats::zip {

// Adds to `output` the archive that occupies `size` bytes from `start` of the file. Each member
// that holds values gets a CRC of the values as they are written.
Status CopyWithFreshCrcs(const PushedFilePtr& pushed, uint64_t start, uint64_t size,
                         Output& output);

}  // namespace tensorkeep::formats::zip
