// Tells whether two processes run on the same host.
#pragma once

#include <string>

namespace tensorkeep {

// Returns the id of the running kernel's boot, or "" if /proc does not tell.
std::string BootId();

// Returns the hash of BootId that GetServerInfoResponse.host defines, or "" if there is no such id.
std::string LocalHostId();

}  // namespace tensorkeep
