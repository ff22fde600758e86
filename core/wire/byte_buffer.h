// What the two implementations of Stream share: messages to and from gRPC's buffers.
#pragma once

#include <google/protobuf/message.h>
#include <grpcpp/support/byte_buffer.h>

#include "core/base/status.h"
#include "core/wire/stream.h"

namespace tensorkeep::wire {

// The trailer with which a server ends every call that it has taken.
inline constexpr const char* kRequestIdKey = "tensorkeep-request";

// Keeps gRPC running until the process exits. Otherwise the last channel or server to go shuts it
// down, which can wait ten seconds for a poller.
void KeepGrpcRunning();

// Refuses a message past the size limit.
StatusOr<grpc::ByteBuffer> Encode(const google::protobuf::Message& message, const Payload* payload);

Status Decode(const grpc::ByteBuffer& buffer, google::protobuf::Message& message, Payload* payload);

}  // namespace tensorkeep::wire
