// The settings of the RPC server, and the hooks by which the application takes part in each call.
#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <string_view>

#include "core/http/tls_files.h"
#include "core/wire/stream.h"
#include "server/access/caller.h"

namespace tensorkeep::server {

struct RpcOptions {
  // HOST:PORT. Port 0 takes any that is free.
  std::string listen{wire::kDefaultAddress};
  TlsFiles tls;
  // Refuse the calls of all Unix users but this process's own and root.
  bool own_user_only = false;
  // Clients reconnect this often, and resolve the server's name again. That is how running jobs
  // find added servers.
  std::chrono::milliseconds connection_age = std::chrono::minutes(1);
  // How long running calls may go on once the server is stopping.
  std::chrono::seconds drain{20};
  // Calls that move data hold up to about 24 MiB each. Past this many of one kind they queue, and
  // past the queue they are told "busy".
  size_t data_slots = 20;
  size_t queue_length = 128;
  // How long a call may wait for its client to send or receive one message. The crowded limit
  // applies while other calls are queued for a slot.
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

// The hooks are called on the calls' threads.
struct RpcHooks {
  // Identifies the caller from the value of the "authorization" header. A refused call takes no
  // slot.
  std::function<StatusOr<Caller>(std::string_view)> authenticate = [](std::string_view) {
    return Caller::Administrator("anyone");
  };
  std::function<void(const FinishedCall&)> on_finished = [](const FinishedCall&) {};
};

}  // namespace tensorkeep::server
