// Serving handlers over gRPC, with health and reflection.
#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "server/rpc/handlers.h"

namespace tensorkeep::server {

struct RpcOptions {
  // HOST:PORT. Port 0 takes any that is free.
  std::string listen{wire::kDefaultAddress};
  // Calls that move data hold up to about 24 MiB each. Past this many of one kind they queue, and
  // past the queue they are told "busy".
  size_t data_slots = 20;
  size_t queue_length = 128;
  // How long a call may wait for its client to send or take one message: at all, and while others
  // wait for its slot.
  std::chrono::milliseconds stall_limit = std::chrono::minutes(2);
  std::chrono::milliseconds crowded_stall_limit = std::chrono::seconds(5);
};

class RpcServer {
 public:
  static StatusOr<std::unique_ptr<RpcServer>> Start(const RpcOptions& options,
                                                    std::vector<Handler> handlers);

  // Gives running calls a few seconds, cancels the rest, and waits for their handlers.
  virtual ~RpcServer() = default;

  // HOST:PORT, with the port that was taken.
  virtual const std::string& address() const = 0;

  // Frees the threads and slots of clients that have stalled. To be called now and then.
  virtual void CancelStalledCalls() = 0;
};

}  // namespace tensorkeep::server
