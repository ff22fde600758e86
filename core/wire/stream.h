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

// Both ends ping an idle connection at this interval, and close it if the answer takes as long
// again.
inline constexpr std::chrono::milliseconds kKeepalive = std::chrono::seconds(20);

// How far a stream's sender may run ahead of its receiver, beyond the message that is being read.
// By default gRPC lets this window grow to hundreds of megabytes, which no memory budget covers.
// Debian 12's gRPC 1.51 then holds each stream to 1 MiB, whatever this says.
inline constexpr int kLookaheadBytes = 8 << 20;

// Refers to the `data` field of a message in place: in the sender's memory, or in gRPC's buffers.
struct Payload {
  std::vector<Bytes> pieces;
  // Keeps the pieces valid. On sending, gRPC holds on to it for as long as it needs them, which may
  // be after Send has returned.
  std::shared_ptr<const void> owner;

  uint64_t size() const;
  // Makes `owner` keep `other` alive too.
  void AddOwner(std::shared_ptr<const void> other);
};

// Reads a payload from front to back. The payload must outlive the reader.
class PayloadReader {
 public:
  explicit PayloadReader(const Payload& payload) : rest_(payload.pieces), left_(payload.size()) {}

  uint64_t left() const { return left_; }

  // Requires `into.size() <= left()`.
  void CopyTo(MutableBytes into);

  // Returns the next contiguous bytes, at most `size`, without copying. Requires `left() > 0`.
  Bytes Next(uint64_t size);

 private:
  std::span<const Bytes> rest_;
  uint64_t offset_ = 0;  // The position within `rest_.front()`.
  uint64_t left_;
};

// One end of a call. Not thread-safe.
class Stream {
 public:
  virtual ~Stream() = default;

  // Sends `payload`, if there is one, as the message's `data` field, without copying it.
  virtual Status Send(const google::protobuf::Message& message,
                      const Payload* payload = nullptr) = 0;

  // Receives the next message. Returns false at the end of the stream. If `payload` is given, it
  // receives the `data` field, which is then not copied into `message`.
  virtual StatusOr<bool> Receive(google::protobuf::Message& message,
                                 Payload* payload = nullptr) = 0;
};

// Each call is named after its request: "Begin" for BeginRequest.
std::string MethodName(const google::protobuf::Descriptor& request);
// Returns a path such as "/tensorkeep.v1.CheckpointService/Begin".
std::string MethodPath(const google::protobuf::Descriptor& request);

}  // namespace tensorkeep::wire
