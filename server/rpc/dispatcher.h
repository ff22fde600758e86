// Runs each call: authenticates its caller, waits for a slot in the memory budget, and logs it.
#pragma once

#include <list>
#include <map>
#include <mutex>
#include <vector>

#include "server/rpc/call.h"
#include "server/rpc/method.h"
#include "server/rpc/options.h"
#include "server/rpc/slots.h"

namespace tensorkeep::server {

// Safe to use from several threads.
class Dispatcher {
 public:
  Dispatcher(RpcOptions options, std::vector<Method> methods, RpcHooks hooks);

  const std::vector<Method>& methods() const { return methods_; }

  // Returns the status for the client. If `admitted` is an error, the method is not run.
  Status Dispatch(const Method& method, const Status& admitted, Call& call);

  // Cancels the calls that have waited too long for their clients.
  void CancelStalledCalls();

 private:
  struct LaneState {
    LaneState(size_t count, size_t queue_length) : slots(count, queue_length) {}

    Slots slots;
    std::list<Call*> calls;  // Guarded by `mutex_`.
  };

  Status Serve(const Method& method, Call& call);
  // `stream` wraps `call`, and is what the method reads and writes.
  Status RunInSlot(const Method& method, Call& call, wire::Stream& stream, const Caller& caller);

  const RpcOptions options_;
  const std::vector<Method> methods_;
  const RpcHooks hooks_;
  std::mutex mutex_;
  std::map<Lane, LaneState> lanes_;
};

}  // namespace tensorkeep::server
