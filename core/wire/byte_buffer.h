// Converts messages to and from gRPC's buffers, for the client's and the server's Stream.
#pragma once

#include <google/protobuf/message.h>
#include <grpcpp/support/byte_buffer.h>

#include "core/base/status.h"
#include "core/wire/stream.h"

namespace tensorkeep::wire {

// The key of the trailing metadata that a server adds to every call that it has accepted.
inline constexpr const char* kRequestIdKey = "tensorkeep-request";
// The key of the trailing metadata that says for how many microseconds the server ran a call. The
// rest of the time that the client has waited is the link's delay.
inline constexpr const char* kServerTimeKey = "tensorkeep-microseconds";

// Keeps gRPC initialized until the process exits. Otherwise destroying the last channel or server
// shuts gRPC down, which can block for ten seconds on a poller.
void KeepGrpcRunning();

// Refuses a message past the size limit.
StatusOr<grpc::ByteBuffer> Encode(const google::protobuf::Message& message, const Payload* payload);

Status Decode(const grpc::ByteBuffer& buffer, google::protobuf::Message& message, Payload* payload);

}  // namespace tensorkeep::wire
