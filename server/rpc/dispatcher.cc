#include "server/rpc/dispatcher.h"

#include <absl/cleanup/cleanup.h>
#include <spdlog/spdlog.h>

#include "server/rpc/log.h"

namespace tensorkeep::server {
namespace {

void LogOutcome(std::string_view method, const Status& status) {
  spdlog::level::level_enum level = spdlog::level::info;
  if (status.ok() || absl::IsUnavailable(status) || absl::IsNotFound(status))
    level = spdlog::level::debug;
  if (absl::IsResourceExhausted(status) || absl::IsUnauthenticated(status) ||
      absl::IsPermissionDenied(status))
    level = spdlog::level::warn;
  if (absl::IsInternal(status) || absl::IsDataLoss(status)) level = spdlog::level::err;
  spdlog::log(level, "{}: {}", method, status.ok() ? "ok" : MessageOf(status));
}

}  // namespace

Dispatcher::Dispatcher(RpcOptions options, std::vector<Handler> handlers, RpcHooks hooks)
    : options_(std::move(options)), handlers_(std::move(handlers)), hooks_(std::move(hooks)) {
  for (const Handler& handler : handlers_) {
    const size_t slots = handler.flow == DataFlow::kNone ? SIZE_MAX : options_.data_slots;
    lanes_.try_emplace(handler.flow, slots, options_.queue_length);
  }
}

grpc::Status Dispatcher::Dispatch(const Handler& handler, std::string_view method,
                                  const Status& admitted, grpc::ServerContext& context,
                                  RawStream& stream) {
  const RequestScope request;
  context.AddTrailingMetadata(wire::kRequestIdKey, request.id());
  ServerCall call(context, stream);
  const Status status = admitted.ok() ? Serve(handler, call) : admitted;
  LogOutcome(method, status);
  hooks_.on_finished(call.Report(method, status));

  std::string message(MessageOf(status));
  // The client can do nothing about it but tell the operator.
  if (absl::IsInternal(status)) message += fmt::format(" (request {})", request.id());
  return {static_cast<grpc::StatusCode>(status.code()), message};
}

void Dispatcher::CancelStalledCalls() {
  const std::scoped_lock lock(mutex_);
  for (const auto& [flow, lane] : lanes_) {
    const std::chrono::milliseconds limit =
        lane.slots.waiting() > 0 ? std::min(options_.crowded_stall_limit, options_.stall_limit)
                                 : options_.stall_limit;
    for (ServerCall* call : lane.calls) call->CancelIfWaitingSince(SteadyClock::now() - limit);
  }
}

Status Dispatcher::Serve(const Handler& handler, ServerCall& call) {
  TK_ASSIGN_OR_RETURN(const Caller caller, hooks_.authenticate(call.Header("authorization")));
  Status status = RunInSlot(handler, call, caller);
  call.Audit(caller, status);
  return status;
}

Status Dispatcher::RunInSlot(const Handler& handler, ServerCall& call, const Caller& caller) {
  Lane& lane = lanes_.at(handler.flow);
  // Long enough for a stalled call to lose its slot.
  if (!lane.slots.Take(2 * options_.crowded_stall_limit)) {
    return Error(StatusCode::kUnavailable, "{}: all {} slots for data are in use; try again",
                 wire::kBusy, options_.data_slots);
  }
  std::unique_lock lock(mutex_);
  const absl::Cleanup leave = [&, registered = lane.calls.insert(lane.calls.end(), &call)] {
    lock.lock();
    lane.calls.erase(registered);
    lane.slots.Return();
  };
  lock.unlock();
  if (handler.flow == DataFlow::kIn) call.TellClientToSend();
  try {
    return handler.run(call, caller);
  } catch (const std::exception& error) {
    // Out of memory or of threads. The other calls may well go on.
    return Error(StatusCode::kInternal, "the server failed: {}", error.what());
  }
}

}  // namespace tensorkeep::server
