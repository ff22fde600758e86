// A slow or distant link, for a kernel that cannot shape traffic.
#pragma once

#include <chrono>

#include "core/base/status.h"

namespace tensorkeep::bench {

struct Link {
  // Half of it is added in each direction.
  std::chrono::milliseconds round_trip;
  // For all connections together, in each direction. Zero means no limit.
  double bytes_per_second;
};

// Passes connections on to a port on loopback, until the process ends. The relay acknowledges
// bytes at once, so the delay acts on gRPC's windows and not on those of TCP.
Status Relay(uint16_t target_port, const Link& link);

}  // namespace tensorkeep::bench
