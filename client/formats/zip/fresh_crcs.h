// Copying a pushed archive whose values have changed, without moving any of its bytes.
#pragma once

#include <cstdint>

#include "client/formats/pushed_file.h"

namespace tensorkeep::formats::zip {

// Adds the archive that takes `size` bytes from `start` of the file. Each member that holds values
// gets the CRC of those that are written.
Status CopyWithFreshCrcs(const PushedFilePtr& pushed, uint64_t start, uint64_t size,
                         Output& output);

}  // namespace tensorkeep::formats::zip
