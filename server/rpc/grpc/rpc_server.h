// Serving handlers over gRPC, with health and reflection.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/access/caller.h"
#include "server/access/tls_files.h"
#include "server/rpc/handlers.h"

namespace tensorkeep::server {

struct RpcOptions {
  // HOST:PORT. Port 0 takes any that is free.
  std::string listen{wire::kDefaultAddress};
  TlsFiles tls;
  // Refuse the calls of all Unix users but this process's own and root.
  bool own_user_only = false;
  // Clients connect anew this often, and look up the server's name again. That is how running jobs
  // find added servers.
  std::chrono::milliseconds connection_age = std::chrono::minutes(1);
  // How long running calls may go on once the server is stopping.
  std::chrono::seconds drain{20};
  // Calls that move data hold up to about 24 MiB each. Past this many of one kind they queue, and
  // past the queue they are told "busy".
  size_t data_slots = 20;
  size_t queue_length = 128;
  // How long a call may wait for its client to send or take one message: at all, and while others
  // wait for its slot.
  std::chrono::milliseconds stall_limit = std::chrono::minutes(2);
  std::chrono::milliseconds crowded_stall_limit = std::chrono::seconds(5);
};

struct FinishedCall {
  std::string_view method;
  Status status;
  double seconds;
  uint64_t received_bytes;
  uint64_t sent_bytes;
};

// Called from the calls' threads.
struct RpcHooks {
  // From the value of the "authorization" header. A call that is refused takes no slot.
  std::function<StatusOr<Caller>(std::string_view)> authenticate = [](std::string_view) {
    return Caller::Administrator("anyone");
  };
  std::function<void(const FinishedCall&)> on_finished = [](const FinishedCall&) {};
};

class RpcServer {
 public:
  static StatusOr<std::unique_ptr<RpcServer>> Start(const RpcOptions& options,
                                                    std::vector<Handler> handlers,
                                                    RpcHooks hooks = {});

  // Takes no new calls, lets the running ones drain, cancels the rest, and waits for their
  // handlers.
  virtual ~RpcServer() = default;

  // HOST:PORT, with the port that was taken.
  virtual const std::string& address() const = 0;

  // What health checks are told of the service. The server as a whole stays "serving".
  virtual void SetReady(bool ready) = 0;

  // An error, with the cause, while new clients cannot connect.
  virtual Status CheckIsAccepting() const = 0;

  // Frees the threads and slots of clients that have stalled. To be called now and then.
  virtual void CancelStalledCalls() = 0;
};

// gRPC's version, if it lacks the later fixes against denial of service over HTTP/2.
std::optional<std::string> OutdatedGrpcVersion();

}  // namespace tensorkeep::server
