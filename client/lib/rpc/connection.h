// Calls that outlast a restart of the server.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <stop_token>
#include <vector>

#include "client/lib/options.h"
#include "client/lib/rpc/transport.h"

namespace tensorkeep {

// Shared by a Client and all that it hands out. Safe to use from several threads.
class Connection {
 public:
  using Message = google::protobuf::Message;
  using Body = absl::FunctionRef<Status(wire::Stream&)>;

  // Without a transport, it makes one as the options and the configuration say. An error in those
  // is the result of every call.
  Connection(ClientOptions options, std::unique_ptr<Transport> transport);

  const ClientOptions& options() const { return options_; }

  // Makes the call, and again from the start for as long as it is UNAVAILABLE and the options
  // allow.
  Status Call(const google::protobuf::Descriptor& request, const Transport::CallOptions& options,
              Body body);

  // For a call with one request. Its responses are merged into one, which joins their lists.
  template <typename Response>
  StatusOr<Response> Ask(const Message& request, const std::stop_token& stop = {}) {
    Response response;
    TK_RETURN_IF_ERROR(
        Call(*request.GetDescriptor(), {.stop = stop}, [&](wire::Stream& stream) -> Status {
          TK_RETURN_IF_ERROR(stream.Send(request));
          return ReceiveMerged(stream, response);
        }));
    return response;
  }

  // Likewise, but the responses are kept apart.
  template <typename Response>
  StatusOr<std::vector<Response>> AskEach(
      const Message& request, const std::stop_token& stop = {},
      const std::function<void(const Response&)>& watch = nullptr) {
    std::vector<Response> responses;
    TK_RETURN_IF_ERROR(
        Call(*request.GetDescriptor(), {.stop = stop}, [&](wire::Stream& stream) -> Status {
          responses.clear();
          TK_RETURN_IF_ERROR(stream.Send(request));
          for (Response response;; responses.push_back(response)) {
            TK_ASSIGN_OR_RETURN(const bool received, stream.Receive(response));
            if (!received) return OkStatus();
            if (watch) watch(response);
          }
        }));
    return responses;
  }

  // Two short tries, so perhaps at two servers, for what a lease will put right anyway.
  Status CallBestEffort(const Message& request, const std::stop_token& stop = {});

  // Replaces `merged`.
  static Status ReceiveMerged(wire::Stream& stream, Message& merged);

 private:
  using Clock = std::chrono::steady_clock;

  StatusOr<std::unique_ptr<Transport>> Connect();
  Status Unreachable(const Status& last) const;
  std::chrono::milliseconds WaitAfterBusy();

  ClientOptions options_;
  StatusOr<std::unique_ptr<Transport>> transport_;
  std::atomic<bool> ever_answered_ = false;
  std::mutex mutex_;
  Clock::time_point next_try_;
};

}  // namespace tensorkeep
