#include "client/lib/local/shared_write.h"

#include "core/base/limits.h"
#include "core/wire/features.h"

namespace tensorkeep {

namespace {

// The memory is a ring of slots, each for the data of one message.
constexpr uint64_t kSlots = 3;
constexpr uint64_t kSlotBytes = kMaxChunkBytes;

// Presents a call of WriteShared as a call of Write.
class RingStream final : public wire::Stream {
 public:
  RingStream(wire::Stream& call, SharedMemory& memory) : call_(call), memory_(memory) {}

  Status Send(const google::protobuf::Message& message, const wire::Payload* payload) override {
    v1::WriteSharedRequest request;
    request.mutable_write()->CopyFrom(message);
    if (std::exchange(is_first_, false)) {
      v1::SharedMemoryAddress& address = *request.mutable_memory();
      address.set_process(memory_.address().process);
      address.set_fd(memory_.address().descriptor);
      address.set_secret(memory_.address().secret.Encode());
    }
    if (payload != nullptr) {
      if (filled_count_ >= kSlots) TK_RETURN_IF_ERROR(AwaitFreeSlot());
      request.set_offset(filled_count_++ % kSlots * kSlotBytes);
      request.set_size(payload->size());
      wire::PayloadReader(*payload).CopyTo(
          memory_.writable_bytes().subspan(request.offset(), request.size()));
    }
    return call_.Send(request);
  }

  StatusOr<bool> Receive(google::protobuf::Message& message, wire::Payload* payload) override {
    return call_.Receive(message, payload);
  }

 private:
  Status AwaitFreeSlot() {
    v1::WriteSharedResponse freed;
    TK_ASSIGN_OR_RETURN(const bool received, call_.Receive(freed));
    return received ? OkStatus() : Error(StatusCode::kCancelled, "the call has ended");
  }

  wire::Stream& call_;
  SharedMemory& memory_;
  bool is_first_ = true;
  uint64_t filled_count_ = 0;
};

}  // namespace

std::unique_ptr<SharedMemory> SharedWriter::TakeMemory() {
  if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
    std::unique_ptr<SharedMemory> memory = std::move(idle_.back());
    idle_.pop_back();
    return memory;
  }
  return SharedMemory::Create(kSlots * kSlotBytes).value_or(nullptr);
}

StatusOr<bool> SharedWriter::Write(Connection::Body body, const std::stop_token& stop) {
  TK_ASSIGN_OR_RETURN(const bool is_offered,
                      connection_.OffersShortcut(kSharedWritesFeature, stop));
  if (!is_offered) return false;
  std::unique_ptr<SharedMemory> memory;
  const Status status =
      connection_.Call(*v1::WriteSharedRequest::descriptor(),
                       {.bulk = true, .wait_for_turn = true, .stop = stop, .duplex = true},
                       [&](wire::Stream& call) -> Status {
                         // The server may still be reading the memory of an attempt that has
                         // failed, so drop that.
                         memory = TakeMemory();
                         if (!memory)
                           return Error(StatusCode::kUnimplemented, "there is no shared memory");
                         RingStream ring(call, *memory);
                         return body(ring);
                       });
  // The server runs as another user or in another container, or a proxy refuses the call. If the
  // caller lacks the right, Write says so too.
  if (absl::IsUnimplemented(status) || absl::IsPermissionDenied(status)) {
    connection_.SuspendShortcut(kSharedWritesFeature);
    return false;
  }
  TK_RETURN_IF_ERROR(status);
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(memory));
  return true;
}

}  // namespace tensorkeep
