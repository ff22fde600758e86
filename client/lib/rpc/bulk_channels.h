// Decides which connection each call with data takes, and how many stay open.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

namespace grpc {
class Channel;
}

namespace tensorkeep {

// Each connection costs the server a descriptor and memory, and one that has sent data costs
// megabytes, since gRPC keeps its read buffers. So there are only as many as there have been calls
// at once. While the server is crowded they dwindle to one, which is replaced once it has sent
// data.
//
// Safe to use from several threads.
class BulkChannels {
 public:
  using Channel = std::shared_ptr<grpc::Channel>;

  enum class Outcome : uint8_t { kRefusedAsBusy, kRefusedAsNotReady, kSentData, kOther };

  explicit BulkChannels(std::function<Channel()> create) : create_(std::move(create)) {}

  // Returns the channel with the fewest calls, or a new one if all are in use and there are fewer
  // than `most`. Pass it to Return when the call has ended.
  Channel Take(size_t most);
  void Return(const Channel& channel, Outcome outcome);

 private:
  using Clock = std::chrono::steady_clock;

  struct Entry {
    Channel channel;
    int call_count = 0;
    bool has_sent_data = false;
  };

  const std::function<Channel()> create_;
  std::mutex mutex_;
  std::vector<Entry> entries_;
  Clock::time_point crowded_until_;
};

}  // namespace tensorkeep
