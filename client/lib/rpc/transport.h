// The client's only contact with gRPC.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include <absl/functional/function_ref.h>

#include "client/lib/options.h"
#include "core/wire/stream.h"

namespace tensorkeep {

// Safe to use from several threads. Connects on first use, and again when it must.
class Transport {
 public:
  struct CallOptions {
    // The call moves data, so it stays off the connection of those that must be answered promptly.
    bool bulk = false;
    // Send nothing until the server has room for the call.
    bool wait_for_turn = false;
    std::stop_token stop;
    std::optional<std::chrono::seconds> timeout;
    // For a call that goes on where its last try stopped: a count of what is done. A try that
    // raises it ends the outage, and the next one gets the whole time for retries again.
    std::function<uint64_t()> progress;
  };

  // The payload of an UNAVAILABLE that a server itself has answered.
  static constexpr const char* kServersOwnWord = "tensorkeep/answered";

  // `servers` is as in ClientOptions. Reads the credentials' files.
  static StatusOr<std::unique_ptr<Transport>> Create(const std::string& servers,
                                                     int bulk_connections,
                                                     const Credentials& credentials = {});

  virtual ~Transport() = default;

  // Makes the call that `request` names, once. `body` sends all that it has, and then receives;
  // its first Receive tells the server that nothing more follows. The result is the server's,
  // unless `body` fails for a reason of its own.
  virtual Status Call(const google::protobuf::Descriptor& request, const CallOptions& options,
                      absl::FunctionRef<Status(wire::Stream&)> body) = 0;
};

}  // namespace tensorkeep
