#include "core/wire/byte_buffer.h"

#include <mutex>

#include <google/protobuf/descriptor.h>
#include <grpc/grpc.h>
#include <grpcpp/support/slice.h>

#include "core/base/limits.h"
#include "core/wire/framing.h"

namespace tensorkeep::wire {
namespace {

using Owner = std::shared_ptr<const void>;

grpc::Slice SliceOver(Bytes piece, const Owner& owner) {
  // The const_cast is safe, because gRPC does not modify what it sends.
  return {const_cast<std::byte*>(piece.data()), piece.size(),
          [](void* held) { delete static_cast<Owner*>(held); }, new Owner(owner)};
}

}  // namespace

void KeepGrpcRunning() {
  static std::once_flag once;
  std::call_once(once, grpc_init);
}

StatusOr<grpc::ByteBuffer> Encode(const google::protobuf::Message& message,
                                  const Payload* payload) {
  const uint64_t data_size = payload == nullptr ? 0 : payload->size();
  std::string head = message.SerializeAsString();
  if (data_size > 0) head += DataFieldPrefix(data_size);
  if (head.size() + data_size > kMaxMessageBytes) {
    return Invalid("a {} exceeds the limit of 4 MiB", std::string(message.GetDescriptor()->name()));
  }

  std::vector<grpc::Slice> slices = {grpc::Slice(head)};
  if (data_size > 0) {
    for (const Bytes piece : payload->pieces) slices.push_back(SliceOver(piece, payload->owner));
  }
  return grpc::ByteBuffer(slices.data(), slices.size());
}

Status Decode(const grpc::ByteBuffer& buffer, google::protobuf::Message& message,
              Payload* payload) {
  auto slices = std::make_shared<std::vector<grpc::Slice>>();
  if (!buffer.Dump(slices.get()).ok()) return Invalid("a message cannot be read");
  Payload whole{.owner = slices};
  for (const grpc::Slice& slice : *slices) {
    whole.pieces.push_back(std::as_bytes(std::span(slice.begin(), slice.size())));
  }

  std::string fields;
  if (payload == nullptr) {
    for (const Bytes piece : whole.pieces) fields += AsText(piece);
  } else {
    TK_ASSIGN_OR_RETURN(SplitMessage split, SplitDataField(whole));
    fields = std::move(split.other_fields);
    *payload = {std::move(split.data), std::move(whole.owner)};
  }
  if (message.ParseFromString(fields)) return OkStatus();
  return Invalid("a message is not a valid {}", std::string(message.GetDescriptor()->name()));
}

}  // namespace tensorkeep::wire
