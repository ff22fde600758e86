#include "client/lib/rpc/connection.h"

#include <algorithm>
#include <optional>
#include <utility>

#include <absl/cleanup/cleanup.h>

#include "client/lib/rpc/config.h"
#include "core/base/hash.h"
#include "core/base/stop.h"
#include "core/base/text.h"
#include "core/os/host.h"
#include "core/wire/busy.h"
#include "tensorkeep/v1/manage.pb.h"

namespace tensorkeep {
namespace {

using std::chrono::milliseconds;

constexpr std::chrono::minutes kServerInfoLifetime(1);

// Returns a random delay between half of `time` and `time`, so that clients that failed together do
// not retry together.
milliseconds WithJitter(milliseconds time) {
  return time / 2 + milliseconds(RandomHash().low % (time.count() / 2));
}

}  // namespace

Connection::Connection(ClientOptions options, std::unique_ptr<Transport> transport)
    : options_(std::move(options)) {
  options_.parallelism = std::max(options_.parallelism, 1);
  transport_ = transport ? std::move(transport) : Connect();
}

StatusOr<std::unique_ptr<Transport>> Connection::Connect() {
  TK_ASSIGN_OR_RETURN(options_, Configured(options_));
  return Transport::Create(options_.server, options_.parallelism, *options_.credentials);
}

Status Connection::Unreachable(const Status& last) const {
  if (last.GetPayload(Transport::kAnsweredByServerPayload))
    return Annotate(last, fmt::format("the server at {} is not ready", Printable(options_.server)));
  // gRPC's message ends with the cause.
  std::string_view cause = MessageOf(last);
  if (const size_t colon = cause.rfind(": "); colon != std::string_view::npos)
    cause.remove_prefix(colon + 2);
  // A failed TLS handshake looks much like an unreachable server, so the advice covers both.
  const char* advice = options_.credentials.value_or(Credentials()).uses_tls()
                           ? "the address, and the certificates of both ends"
                           : "the address, and whether it needs TLS";
  return Error(StatusCode::kUnavailable,
               "cannot reach the server at {} ({}); check that it runs, {}",
               Printable(options_.server), cause, advice);
}

Status Connection::RefreshServerInfo(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  if (Clock::now() < shortcuts_expiry_) return OkStatus();
  lock.unlock();
  const auto info = Ask<v1::GetServerInfoResponse>(v1::GetServerInfoRequest(), stop);
  if (absl::IsUnavailable(info.status()) || absl::IsCancelled(info.status())) return info.status();

  // Any other error means no shortcuts. An old server lacks this call, and a proxy may refuse it.
  const bool has_shortcuts = info.ok() && options_.transport != TransportChoice::kGrpc &&
                             !info->host().empty() && info->host() == LocalHostId();
  lock.lock();
  shortcuts_.clear();
  if (has_shortcuts) shortcuts_.assign(info->features().begin(), info->features().end());
  shortcuts_expiry_ = Clock::now() + kServerInfoLifetime;
  return OkStatus();
}

StatusOr<bool> Connection::OffersShortcut(std::string_view feature, const std::stop_token& stop) {
  TK_RETURN_IF_ERROR(RefreshServerInfo(stop));
  const std::scoped_lock lock(mutex_);
  return std::ranges::count(shortcuts_, feature) > 0;
}

void Connection::SuspendShortcut(std::string_view feature) {
  const std::scoped_lock lock(mutex_);
  std::erase(shortcuts_, feature);
  shortcuts_expiry_ = Clock::now() + kServerInfoLifetime;
}

StatusOr<int> Connection::StreamCount(const std::stop_token& stop) {
  TK_RETURN_IF_ERROR(RefreshServerInfo(stop));
  return options_.parallelism * (*transport_)->stream_factor();
}

Status Connection::Call(const google::protobuf::Descriptor& request,
                        const Transport::CallOptions& options, Body body) {
  TK_RETURN_IF_ERROR(transport_.status());
  // One failure says little, since another server may answer the next attempt.
  constexpr milliseconds kLeastOutage(500);
  std::optional<Clock::time_point> failing_since;
  const auto forget_failures = [&] {
    if (std::exchange(failing_since, std::nullopt)) NoteFailing(&failing_since, OkStatus());
  };
  const absl::Cleanup at_end = forget_failures;
  for (milliseconds backoff(10);; backoff = std::min(2 * backoff, milliseconds(1000))) {
    const uint64_t done_before = options.progress ? options.progress() : 0;
    Status status = (*transport_)->Call(request, options, body);
    if (options.progress && options.progress() > done_before) forget_failures();
    TK_RETURN_IF_ERROR(status.ok() ? OkStatus() : CheckStop(options.stop));
    if (!absl::IsUnavailable(status)) {
      ever_answered_ = true;
      return status;
    }
    if (wire::IsBusy(status)) {
      ever_answered_ = true;
      forget_failures();
      TK_RETURN_IF_ERROR(SleepFor(WaitAfterBusy(), options.stop));
      continue;
    }

    if (status.GetPayload(Transport::kAnsweredByServerPayload)) ever_answered_ = true;
    if (!failing_since) failing_since = Clock::now();
    const Clock::duration failing_for = Clock::now() - *failing_since;
    if (failing_for >= (ever_answered_ ? options_.retry_for : options_.connect_for))
      return Unreachable(status);
    if (failing_for >= kLeastOutage) NoteFailing(&failing_since, Unreachable(status));
    TK_RETURN_IF_ERROR(SleepFor(WithJitter(backoff), options.stop));
  }
}

void Connection::NoteFailing(const void* call, Status error) {
  const std::scoped_lock lock(mutex_);
  if (error.ok()) {
    failing_calls_.erase(call);
  } else {
    failing_calls_[call] = std::move(error);
  }
}

Status Connection::CheckNoOutage() {
  const std::scoped_lock lock(mutex_);
  return failing_calls_.empty() ? OkStatus() : failing_calls_.begin()->second;
}

// Returns how long to wait after a busy answer. All of a client's threads share one slow schedule
// of retries: each refusal costs the server time, and its full queue keeps it working meanwhile.
milliseconds Connection::WaitAfterBusy() {
  const std::scoped_lock lock(mutex_);
  const Clock::time_point now = Clock::now();
  next_try_ = std::max(next_try_, now) + WithJitter(milliseconds(2000));
  return std::chrono::ceil<milliseconds>(next_try_ - now);
}

Status Connection::CallBestEffort(const Message& request, const std::stop_token& stop) {
  TK_RETURN_IF_ERROR(transport_.status());
  const auto attempt = [&] {
    return (*transport_)
        ->Call(*request.GetDescriptor(), {.stop = stop, .timeout = std::chrono::seconds(5)},
               [&](wire::Stream& stream) { return stream.Send(request); });
  };
  const Status first = attempt();
  return absl::IsUnavailable(first) ? attempt() : first;
}

Status Connection::ReceiveMerged(wire::Stream& stream, Message& merged) {
  merged.Clear();
  const std::unique_ptr<Message> page(merged.New());
  while (true) {
    TK_ASSIGN_OR_RETURN(const bool received, stream.Receive(*page));
    if (!received) return OkStatus();
    merged.MergeFrom(*page);
  }
}

}  // namespace tensorkeep
