#include "client/lib/connection.h"

#include <algorithm>
#include <cstdlib>

#include "client/lib/control.h"
#include "core/hash.h"
#include "core/text.h"

namespace tensorkeep {
namespace {

using std::chrono::milliseconds;

// At random, so that clients that failed together do not return together.
milliseconds UpTo(milliseconds time) {
  return time / 2 + milliseconds(RandomHash().low % (time.count() / 2));
}

ClientOptions WithDefaults(ClientOptions options) {
  const char* const from_environment = std::getenv("TENSORKEEP_SERVER");
  if (options.server.empty() && from_environment != nullptr) options.server = from_environment;
  if (options.server.empty()) options.server = wire::kDefaultAddress;
  options.parallelism = std::max(options.parallelism, 1);
  return options;
}

}  // namespace

Connection::Connection(ClientOptions options, std::unique_ptr<Transport> transport)
    : options_(WithDefaults(std::move(options))),
      transport_(transport ? std::move(transport)
                           : Transport::Create(options_.server, options_.parallelism)) {}

Status Connection::Call(const google::protobuf::Descriptor& request,
                        const Transport::CallOptions& options, Body body) {
  std::optional<Clock::time_point> failing_since;
  for (milliseconds backoff(10);; backoff = std::min(2 * backoff, milliseconds(1000))) {
    Status status = transport_->Call(request, options, body);
    TK_RETURN_IF_ERROR(status.ok() ? OkStatus() : CheckStop(options.stop));
    if (!absl::IsUnavailable(status)) {
      ever_answered_ = true;
      return status;
    }
    if (MessageOf(status).starts_with(wire::kBusy)) {
      ever_answered_ = true;
      failing_since.reset();
      TK_RETURN_IF_ERROR(SleepFor(WaitAfterBusy(), options.stop));
      continue;
    }

    failing_since = failing_since.value_or(Clock::now());
    const milliseconds patience = ever_answered_ ? options_.retry_for : options_.connect_for;
    if (Clock::now() - *failing_since >= patience) {
      // gRPC's message ends with the cause.
      const std::string_view message = MessageOf(status);
      const size_t cause = message.rfind(": ");
      return Error(StatusCode::kUnavailable,
                   "cannot reach the server at {} ({}); check that it runs, and the address",
                   Printable(options_.server),
                   cause == std::string_view::npos ? message : message.substr(cause + 2));
    }
    TK_RETURN_IF_ERROR(SleepFor(UpTo(backoff), options.stop));
  }
}

// A busy server has a full queue, so it is not idle meanwhile, and each refusal costs it time. So
// all of a client's threads together ask only now and then.
milliseconds Connection::WaitAfterBusy() {
  const std::scoped_lock lock(mutex_);
  const Clock::time_point now = Clock::now();
  next_try_ = std::max(next_try_, now) + UpTo(milliseconds(2000));
  return std::chrono::ceil<milliseconds>(next_try_ - now);
}

Status Connection::Tell(const Message& request, const std::stop_token& stop) {
  return transport_->Call(*request.GetDescriptor(),
                          {.stop = stop, .timeout = std::chrono::seconds(5)},
                          [&](wire::Stream& stream) { return stream.Send(request); });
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
