// The server's end of one call, independent of the transport.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "core/wire/stream.h"

namespace tensorkeep::server {

using SteadyClock = std::chrono::steady_clock;

// Not thread-safe, except where noted.
class Call : public wire::Stream {
 public:
  // The value of the "authorization" header, or "".
  virtual std::string_view authorization() const = 0;
  // The client's address, for the audit log.
  virtual std::string peer() const = 0;
  virtual uint64_t received_bytes() const = 0;
  virtual uint64_t sent_bytes() const = 0;

  // Gives the client the id under which the server logs this call.
  virtual void SetRequestId(const std::string& id) = 0;
  // Tells a client that is waiting for the call to get a slot that it may send its data.
  virtual void TellClientToSend() = 0;
  // Cancels the call if it has been waiting for its client since before `time`. Safe to call from
  // any thread.
  virtual void CancelIfWaitingSince(SteadyClock::time_point time) = 0;
};

}  // namespace tensorkeep::server
