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

// Makes calls without retrying them. It connects on first use, and reconnects as needed. Safe to
// use from several threads.
class Transport {
 public:
  struct CallOptions {
    // Whether the call carries data. Such calls use separate connections, so that they do not delay
    // the others.
    bool bulk = false;
    // Whether to send nothing until the server has admitted the call.
    bool wait_for_turn = false;
    std::stop_token stop;
    std::optional<std::chrono::seconds> timeout;
    // For a call that resumes where its last attempt stopped: returns a count of the work done. An
    // attempt that raises the count resets the time limit for retries.
    std::function<uint64_t()> progress;
    // Whether `body` may send again after it has received. The sending side then stays open until
    // `body` returns.
    bool duplex = false;
  };

  // The key of a status payload that marks an UNAVAILABLE as sent by a server, not caused by the
  // network.
  static constexpr const char* kAnsweredByServerPayload = "tensorkeep/answered";

  // `servers` has the form of ClientOptions::server. Reads the files that `credentials` names.
  static StatusOr<std::unique_ptr<Transport>> Create(const std::string& servers,
                                                     int bulk_connections,
                                                     const Credentials& credentials = {});

  virtual ~Transport() = default;

  // Returns by how much a save or a load should multiply its number of parallel calls, to make up
  // for the link's delay. It is 1 until a call has measured that delay.
  virtual int stream_factor() const { return 1; }

  // Makes one attempt at the call that `request` names. Unless it is `duplex`, `body` must send all
  // its messages before it receives, because its first Receive closes the sending side. Returns the
  // server's status, unless `body` fails for a reason of its own.
  virtual Status Call(const google::protobuf::Descriptor& request, const CallOptions& options,
                      absl::FunctionRef<Status(wire::Stream&)> body) = 0;
};

}  // namespace tensorkeep
