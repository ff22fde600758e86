// The server's end of one call.
#pragma once

#include <atomic>
#include <chrono>
#include <optional>
#include <string>

#include <absl/functional/function_ref.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/sync_stream.h>

#include "core/wire/byte_buffer.h"
#include "server/rpc/audit.h"
#include "server/rpc/log.h"
#include "server/rpc/grpc/rpc_server.h"

namespace tensorkeep::server {

using RawStream = grpc::ServerReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>;
using SteadyClock = std::chrono::steady_clock;

class ServerCall final : public wire::Stream {
 public:
  ServerCall(grpc::ServerContext& context, RawStream& stream)
      : context_(context), stream_(stream) {}

  Status Send(const google::protobuf::Message& message, const wire::Payload* payload) override {
    TK_ASSIGN_OR_RETURN(const grpc::ByteBuffer buffer, wire::Encode(message, payload));
    sent_bytes_ += buffer.Length();
    return WaitForClient([&] { return stream_.Write(buffer); }) ? OkStatus() : ClientGone();
  }

  StatusOr<bool> Receive(google::protobuf::Message& message, wire::Payload* payload) override {
    grpc::ByteBuffer buffer;
    bool received = true;
    if (!WaitForClient([&] { return stream_.Read(&buffer); })) {
      if (context_.IsCancelled()) return ClientGone();
      received = false;
    } else {
      received_bytes_ += buffer.Length();
      TK_RETURN_IF_ERROR(wire::Decode(buffer, message, payload));
    }
    if (std::exchange(is_first_, false)) audited_ = DescribeForAudit(message);
    return received;
  }

  std::string_view Header(const char* name) const {
    const auto found = context_.client_metadata().find(name);
    if (found == context_.client_metadata().end()) return {};
    return {found->second.data(), found->second.size()};
  }

  FinishedCall Report(std::string_view method, const Status& status) const {
    const std::chrono::duration<double> took = SteadyClock::now() - start_;
    return {method, status, took.count(), received_bytes_, sent_bytes_};
  }

  void Audit(const Caller& caller, const Status& outcome) const {
    if (!audited_) return;
    LogAudit(fmt::format("{} at {} asked to {}: {}", caller.name, context_.peer(), *audited_,
                         outcome.ok() ? "done" : MessageOf(outcome)));
  }

  void TellClientToSend() {
    WaitForClient([&] {
      stream_.SendInitialMetadata();
      return true;
    });
  }

  // From any thread.
  void CancelIfWaitingSince(SteadyClock::time_point time) {
    if (waiting_since_.load() < time) context_.TryCancel();
  }

 private:
  static Status ClientGone() {
    return Error(StatusCode::kCancelled, "the client has gone or stalled");
  }

  bool WaitForClient(absl::FunctionRef<bool()> operation) {
    waiting_since_ = SteadyClock::now();
    const bool done = operation();
    waiting_since_ = SteadyClock::time_point::max();
    return done;
  }

  grpc::ServerContext& context_;
  RawStream& stream_;
  const SteadyClock::time_point start_ = SteadyClock::now();
  uint64_t received_bytes_ = 0;
  uint64_t sent_bytes_ = 0;
  bool is_first_ = true;
  std::optional<std::string> audited_;
  std::atomic<SteadyClock::time_point> waiting_since_ = SteadyClock::time_point::max();
};

}  // namespace tensorkeep::server
