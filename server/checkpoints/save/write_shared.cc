#include "server/checkpoints/save/write_shared.h"

#include "core/os/shared_memory.h"
#include "server/checkpoints/save/write.h"
#include "tensorkeep/v1/save.pb.h"

namespace tensorkeep::server {

namespace {

StatusOr<std::unique_ptr<const SharedMemory>> OpenMemory(const v1::SharedMemoryAddress& address) {
  const std::optional<Hash> secret = Hash::Decode(address.secret());
  if (!secret)
    return Invalid("shared memory must be named, with its 16-byte secret, before it is used");
  if (auto memory = SharedMemory::Open({address.process(), address.fd(), *secret})) return memory;
  // The cause is left out, since it would tell the caller about this host's processes.
  return Error(StatusCode::kUnimplemented, "this server cannot open that memory; use Write");
}

// Presents a call of WriteShared as a call of Write. A payload is valid until the next Receive.
class SharedRequests final : public wire::Stream {
 public:
  explicit SharedRequests(wire::Stream& call) : call_(call) {}

  Status Send(const google::protobuf::Message& message, const wire::Payload* payload) override {
    return call_.Send(message, payload);
  }

  StatusOr<bool> Receive(google::protobuf::Message& message, wire::Payload* payload) override {
    if (request_.size() > 0) TK_RETURN_IF_ERROR(call_.Send(v1::WriteSharedResponse()));
    TK_ASSIGN_OR_RETURN(const bool received, call_.Receive(request_));
    if (!received) return false;
    dynamic_cast<v1::WriteRequest&>(message).Swap(request_.mutable_write());
    *payload = {};
    if (!memory_ && (request_.has_memory() || request_.size() > 0)) {
      TK_ASSIGN_OR_RETURN(memory_, OpenMemory(request_.memory()));
    }
    if (!memory_) return true;
    if (!FitsWithin(request_.offset(), request_.size(), memory_->bytes().size()))
      return Invalid("a message's range lies outside the shared memory");
    *payload = {{memory_->bytes().subspan(request_.offset(), request_.size())}};
    return true;
  }

 private:
  wire::Stream& call_;
  v1::WriteSharedRequest request_;
  std::unique_ptr<const SharedMemory> memory_;
};

}  // namespace

Status WriteShared(Store& store, wire::Stream& call) {
  SharedRequests requests(call);
  return Write(store, requests);
}

}  // namespace tensorkeep::server
