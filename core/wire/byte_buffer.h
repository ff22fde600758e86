// Messages to and from gRPC's buffers, for the two implementations of Stream.
#pragma once

#include <google/protobuf/message.h>
#include <grpcpp/support/byte_buffer.h>

#include "core/status.h"
#include "core/wire/stream.h"

namespace tensorkeep::wire {

// Refuses a message past the size limit.
StatusOr<grpc::ByteBuffer> Encode(const google::protobuf::Message& message, const Payload* payload);

Status Decode(const grpc::ByteBuffer& buffer, google::protobuf::Message& message, Payload* payload);

}  // namespace tensorkeep::wire
