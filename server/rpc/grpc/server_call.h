// The gRPC implementation of Call.
#pragma once

#include <atomic>
#include <string>
#include <string_view>

#include <absl/functional/function_ref.h>
#include <grpcpp/server_context.h>

#include "core/wire/byte_buffer.h"
#include "core/wire/raw_calls.h"
#include "server/rpc/call.h"

namespace tensorkeep::server {

class ServerCall final : public Call {
 public:
  ServerCall(grpc::ServerContext& context, wire::RawServerStream& stream)
      : context_(context), stream_(stream) {}

  Status Send(const google::protobuf::Message& message, const wire::Payload* payload) override {
    TK_ASSIGN_OR_RETURN(const grpc::ByteBuffer buffer, wire::Encode(message, payload));
    sent_bytes_ += buffer.Length();
    return WaitForClient([&] { return stream_.Write(buffer); }) ? OkStatus() : ClientGone();
  }

  StatusOr<bool> Receive(google::protobuf::Message& message, wire::Payload* payload) override {
    grpc::ByteBuffer buffer;
    if (!WaitForClient([&] { return stream_.Read(&buffer); })) {
      if (context_.IsCancelled()) return ClientGone();
      return false;
    }
    received_bytes_ += buffer.Length();
    TK_RETURN_IF_ERROR(wire::Decode(buffer, message, payload));
    return true;
  }

  std::string_view authorization() const override {
    const auto found = context_.client_metadata().find("authorization");
    if (found == context_.client_metadata().end()) return {};
    return {found->second.data(), found->second.size()};
  }

  std::string peer() const override { return context_.peer(); }
  uint64_t received_bytes() const override { return received_bytes_; }
  uint64_t sent_bytes() const override { return sent_bytes_; }

  void SetRequestId(const std::string& id) override {
    context_.AddTrailingMetadata(wire::kRequestIdKey, id);
  }

  void TellClientToSend() override {
    WaitForClient([&] {
      stream_.SendInitialMetadata();
      return true;
    });
  }

  void CancelIfWaitingSince(SteadyClock::time_point time) override {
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
  wire::RawServerStream& stream_;
  uint64_t received_bytes_ = 0;
  uint64_t sent_bytes_ = 0;
  std::atomic<SteadyClock::time_point> waiting_since_ = SteadyClock::time_point::max();
};

}  // namespace tensorkeep::server
