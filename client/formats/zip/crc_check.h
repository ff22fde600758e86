// Checks the members' CRCs as they are read, so that a damaged file is not stored as an intact one.
#pragma once

#include <vector>

#include "client/formats/io/input.h"
#include "client/formats/zip/headers.h"

namespace tensorkeep::formats::zip {

// Returns an input with the same bytes as `archive`, which may be read in any order. The read that
// completes an uncompressed member fails if its CRC is wrong. A CRC of zero, which the writer did
// not compute, is not checked.
InputPtr CheckCrcs(InputPtr archive, const std::vector<Member>& members);

}  // namespace tensorkeep::formats::zip
