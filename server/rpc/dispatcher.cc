#include "server/rpc/dispatcher.h"

#include <absl/cleanup/cleanup.h>
#include <spdlog/spdlog.h>

#include "core/wire/busy.h"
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

// Passes a call's messages on, and keeps what the audit log should say of its first request.
class AuditedStream final : public wire::Stream {
 public:
  AuditedStream(const Method& method, Call& call) : method_(method), call_(call) {}

  Status Send(const google::protobuf::Message& message, const wire::Payload* payload) override {
    return call_.Send(message, payload);
  }

  StatusOr<bool> Receive(google::protobuf::Message& message, wire::Payload* payload) override {
    TK_ASSIGN_OR_RETURN(const bool received, call_.Receive(message, payload));
    if (std::exchange(is_first_, false)) request_ = method_.audit(message);
    return received;
  }

  void Log(const Caller& caller, const Status& outcome) const {
    if (!request_) return;
    LogAudit(fmt::format("{} at {} asked to {}: {}", caller.name, call_.peer(), *request_,
                         outcome.ok() ? "done" : MessageOf(outcome)));
  }

 private:
  const Method& method_;
  Call& call_;
  bool is_first_ = true;
  std::optional<std::string> request_;
};

}  // namespace

Dispatcher::Dispatcher(RpcOptions options, std::vector<Method> methods, RpcHooks hooks)
    : options_(std::move(options)), methods_(std::move(methods)), hooks_(std::move(hooks)) {
  for (const Method& method : methods_) {
    const size_t slots = method.lane == Lane::kLight ? SIZE_MAX : options_.data_slots;
    lanes_.try_emplace(method.lane, slots, options_.queue_length);
  }
}

Status Dispatcher::Dispatch(const Method& method, const Status& admitted, Call& call) {
  const SteadyClock::time_point start = SteadyClock::now();
  const RequestScope request;
  call.SetRequestId(request.id());
  Status status = admitted.ok() ? Serve(method, call) : admitted;

  const std::string name = wire::MethodName(*method.request);
  const std::chrono::duration<double> took = SteadyClock::now() - start;
  LogOutcome(name, status);
  hooks_.on_finished({name, status, took.count(), call.received_bytes(), call.sent_bytes()});
  if (!absl::IsInternal(status)) return status;
  // The client can only pass this on to the operator, who needs the id to find it in the log.
  return Error(status.code(), "{} (request {})", MessageOf(status), request.id());
}

void Dispatcher::CancelStalledCalls() {
  const std::scoped_lock lock(mutex_);
  for (const auto& [name, lane] : lanes_) {
    const std::chrono::milliseconds limit =
        lane.slots.waiting() > 0 ? std::min(options_.crowded_stall_limit, options_.stall_limit)
                                 : options_.stall_limit;
    for (Call* call : lane.calls) call->CancelIfWaitingSince(SteadyClock::now() - limit);
  }
}

Status Dispatcher::Serve(const Method& method, Call& call) {
  TK_ASSIGN_OR_RETURN(const Caller caller, hooks_.authenticate(call.authorization()));
  AuditedStream audited(method, call);
  Status status = RunInSlot(method, call, audited, caller);
  audited.Log(caller, status);
  return status;
}

Status Dispatcher::RunInSlot(const Method& method, Call& call, wire::Stream& stream,
                             const Caller& caller) {
  LaneState& lane = lanes_.at(method.lane);
  // Wait long enough for a stalled call to be cancelled and release its slot.
  if (!lane.slots.Take(2 * options_.crowded_stall_limit)) {
    return wire::Busy(
        fmt::format("all {} slots for data are in use; try again", options_.data_slots));
  }
  std::unique_lock lock(mutex_);
  const absl::Cleanup leave = [&, registered = lane.calls.insert(lane.calls.end(), &call)] {
    lock.lock();
    lane.calls.erase(registered);
    lane.slots.Return();
  };
  lock.unlock();
  if (method.lane == Lane::kDataIn) call.TellClientToSend();
  try {
    return method.run(stream, caller);
  } catch (const std::exception& error) {
    // The process is out of memory or threads. Fail only this call, since the others may still
    // succeed.
    return Error(StatusCode::kInternal, "the server failed: {}", error.what());
  }
}

}  // namespace tensorkeep::server
