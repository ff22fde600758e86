// Which Unix user is at the other end of a TCP connection within this machine.
#pragma once

#include <cstdint>
#include <string>

#include "core/base/status.h"

namespace tensorkeep {

struct TcpEnd {
  // Numeric, IPv4 or IPv6.
  std::string address;
  int port = 0;
};

// PERMISSION_DENIED unless the kernel says that the client's socket is open, and belongs to this
// process's user or to root.
Status CheckIsOwnUser(const TcpEnd& client, const TcpEnd& server);

// Returns the error that CheckIsOwnUser gives for any other user.
Status NotOwnUser();

}  // namespace tensorkeep
