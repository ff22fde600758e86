// Checking the members' CRCs in passing, so that a damaged file is not stored as a sound one.
#pragma once

#include <vector>

#include "client/formats/io/input.h"
#include "client/formats/zip/headers.h"

namespace tensorkeep::formats::zip {

// The same bytes as `archive`. They may be read in any order; the read that completes a stored
// member fails if its CRC is wrong. A CRC that the writer did not compute is not checked.
InputPtr CheckCrcs(InputPtr archive, const std::vector<Member>& members);

}  // namespace tensorkeep::formats::zip
