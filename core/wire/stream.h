// One end of a call, as a stream of protobuf messages in each direction. Nothing here needs gRPC's
// headers, so neither do the handlers nor the client.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <google/protobuf/message.h>

#include "core/base/bytes.h"
#include "core/base/status.h"

namespace tensorkeep::wire {

inline constexpr std::string_view kServiceName = "tensorkeep.v1.CheckpointService";
inline constexpr std::string_view kDefaultAddress = "127.0.0.1:7470";

// Both ends ping a silent connection this often, and give it up if no answer comes in as long
// again.
inline constexpr std::chrono::milliseconds kKeepalive = std::chrono::seconds(20);

// How far a stream's sender may run ahead of its receiver, beyond the message that is being read.
// Left to itself, gRPC lets this grow to hundreds of megabytes, which is also slower: the data has
// left the cache by the time it is read.
inline constexpr int kLookaheadBytes = 1 << 20;

// The `data` field of a message, where it lies: in the sender's memory, or in gRPC's buffers.
struct Payload {
  std::vector<Bytes> pieces;
  // Keeps the pieces valid. On sending, gRPC holds on to it for as long as it needs them, which may
  // be after Send has returned.
  std::shared_ptr<const void> owner;

  uint64_t size() const;
};

// Copies from the front of a payload, which must outlive this.
class PayloadReader {
 public:
  explicit PayloadReader(const Payload& payload) : rest_(payload.pieces), left_(payload.size()) {}

  uint64_t left() const { return left_; }

  // Requires `into.size() <= left()`.
  void CopyTo(MutableBytes into);

  // The next run of at most `size` bytes, in place. Requires `left() > 0`.
  Bytes Next(uint64_t size);

 private:
  std::span<const Bytes> rest_;
  uint64_t offset_ = 0;  // Within the first of `rest_`.
  uint64_t left_;
};

// For one thread at a time.
class Stream {
 public:
  virtual ~Stream() = default;

  // Sends `payload`, if there is one, as the message's `data` field, without copying it.
  virtual Status Send(const google::protobuf::Message& message,
                      const Payload* payload = nullptr) = 0;

  // False once the other end has sent all. With `payload`, the `data` field is left there.
  virtual StatusOr<bool> Receive(google::protobuf::Message& message,
                                 Payload* payload = nullptr) = 0;
};

// Each call is named after its request: "Begin" for BeginRequest.
std::string MethodName(const google::protobuf::Descriptor& request);
// Such as "/tensorkeep.v1.CheckpointService/Begin".
std::string MethodPath(const google::protobuf::Descriptor& request);

}  // namespace tensorkeep::wire
