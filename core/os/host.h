// Tells whether two processes run on the same host.
#pragma once

#include <string>

namespace tensorkeep {

// Returns a value that is equal for processes under one running kernel, or "" if /proc does not
// tell. GetServerInfoResponse.host defines it.
const std::string& LocalHostId();

}  // namespace tensorkeep
