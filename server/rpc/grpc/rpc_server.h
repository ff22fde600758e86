// Serves a table of methods over gRPC, with health checks and reflection.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/rpc/method.h"
#include "server/rpc/options.h"

namespace tensorkeep::server {

class RpcServer {
 public:
  static StatusOr<std::unique_ptr<RpcServer>> Start(const RpcOptions& options,
                                                    std::vector<Method> methods,
                                                    RpcHooks hooks = {});

  // Takes no new calls, lets the running ones drain, cancels the rest, and waits for their
  // handlers.
  virtual ~RpcServer() = default;

  // HOST:PORT, with the port that was taken.
  virtual const std::string& address() const = 0;

  // Sets the status that health checks report for the service. The server as a whole stays
  // "serving".
  virtual void SetReady(bool ready) = 0;

  // Returns an error, with the cause, while new clients cannot connect.
  virtual Status CheckIsAccepting() const = 0;

  // Frees the threads and slots of clients that have stalled. Call it periodically.
  virtual void CancelStalledCalls() = 0;
};

// gRPC's version, if it lacks the later fixes against denial of service over HTTP/2.
std::optional<std::string> OutdatedGrpcVersion();

}  // namespace tensorkeep::server
