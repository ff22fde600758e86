// Retries calls, so that they survive a restart of the server.
#pragma once

#include <atomic>
#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <stop_token>
#include <vector>

#include "client/lib/options.h"
#include "client/lib/rpc/transport.h"

namespace tensorkeep {

// Shared by a Client and the uploads and checkpoints that it returns. Safe to use from several
// threads.
class Connection {
 public:
  using Message = google::protobuf::Message;
  using Body = absl::FunctionRef<Status(wire::Stream&)>;

  // If `transport` is null, creates one from the options and the configuration. If that fails,
  // every call returns the error.
  Connection(ClientOptions options, std::unique_ptr<Transport> transport);

  const ClientOptions& options() const { return options_; }

  // Makes the call, and retries it from the start while it returns UNAVAILABLE, within the time
  // limits of ClientOptions. `body` runs once per attempt.
  Status Call(const google::protobuf::Descriptor& request, const Transport::CallOptions& options,
              Body body);

  // Sends one request, and merges the responses into one message, concatenating their repeated
  // fields.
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

  // Like Ask, but returns the responses separately. `watch` sees each as it arrives, including
  // those of attempts that fail.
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

  // Sends a request with a short timeout, and retries once, possibly at another server. Use it for
  // calls whose loss a lease makes up for, such as Renew, Abort and Close.
  Status CallBestEffort(const Message& request, const std::stop_token& stop = {});

  // See Client::CheckNoOutage.
  Status CheckNoOutage();

  // Whether the server runs on this host and announces the feature, and the options allow
  // shortcuts.
  StatusOr<bool> OffersShortcut(std::string_view feature, const std::stop_token& stop);
  // Makes OffersShortcut return false for a minute. Call it after the shortcut has failed.
  void SuspendShortcut(std::string_view feature);

  // Returns how many calls a save or a load should make at once, given the link's delay.
  StatusOr<int> StreamCount(const std::stop_token& stop);

  // Clears `merged`, and then merges all remaining responses into it.
  static Status ReceiveMerged(wire::Stream& stream, Message& merged);

 private:
  using Clock = std::chrono::steady_clock;

  StatusOr<std::unique_ptr<Transport>> Connect();
  Status Unreachable(const Status& last) const;
  std::chrono::milliseconds WaitAfterBusy();
  // Records the call as failing with that error or, if it is OK, as not failing.
  void NoteFailing(const void* call, Status error);
  // Learns the server's shortcuts, at most once a minute. The call also measures the link.
  Status RefreshServerInfo(const std::stop_token& stop);

  ClientOptions options_;
  StatusOr<std::unique_ptr<Transport>> transport_;
  std::atomic<bool> ever_answered_ = false;
  std::mutex mutex_;
  Clock::time_point next_try_;
  // The latest error of each call that has been failing for a while, by an address on its stack.
  std::map<const void*, Status> failing_calls_;
  std::vector<std::string> shortcuts_;
  Clock::time_point shortcuts_expiry_;
};

}  // namespace tensorkeep
