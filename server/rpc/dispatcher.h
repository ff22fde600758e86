// Running each call: who asks, its turn in the memory budget, and its lines in the log.
#pragma once

#include <list>
#include <map>
#include <mutex>
#include <vector>

#include "server/rpc/grpc/rpc_server.h"
#include "server/rpc/grpc/server_call.h"
#include "server/rpc/slots.h"

namespace tensorkeep::server {

// Safe to use from several threads.
class Dispatcher {
 public:
  Dispatcher(RpcOptions options, std::vector<Handler> handlers, RpcHooks hooks);

  const std::vector<Handler>& handlers() const { return handlers_; }

  // If `admitted` is an error, that is the call's result.
  grpc::Status Dispatch(const Handler& handler, std::string_view method, const Status& admitted,
                        grpc::ServerContext& context, RawStream& stream);

  void CancelStalledCalls();

 private:
  // The calls of one DataFlow.
  struct Lane {
    Lane(size_t count, size_t queue_length) : slots(count, queue_length) {}

    Slots slots;
    std::list<ServerCall*> calls;  // Under `mutex_`.
  };

  Status Serve(const Handler& handler, ServerCall& call);
  Status RunInSlot(const Handler& handler, ServerCall& call, const Caller& caller);

  const RpcOptions options_;
  const std::vector<Handler> handlers_;
  const RpcHooks hooks_;
  std::mutex mutex_;
  std::map<DataFlow, Lane> lanes_;
};

}  // namespace tensorkeep::server
