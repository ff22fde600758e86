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
  using TakeMemory = absl::FunctionRef<SharedMemory*()>;

  // Takes memory only for the first message with data. The message before that fails if the server
  // has refused the call, so a busy server's many refusals cost no memory.
  RingStream(wire::Stream& call, TakeMemory take_memory) : call_(call), take_memory_(take_memory) {}

  Status Send(const google::protobuf::Message& message, const wire::Payload* payload) override {
    v1::WriteSharedRequest request;
    request.mutable_write()->CopyFrom(message);
    if (payload == nullptr) return call_.Send(request);
    if (memory_ == nullptr) {
      memory_ = take_memory_();
      if (memory_ == nullptr) return Error(StatusCode::kUnimplemented, "there is no shared memory");
      v1::SharedMemoryAddress& address = *request.mutable_memory();
      address.set_process(memory_->address().process);
      address.set_fd(memory_->address().descriptor);
      address.set_secret(memory_->address().secret.Encode());
    }
    if (filled_count_ >= kSlots) TK_RETURN_IF_ERROR(AwaitFreeSlot());
    request.set_offset(filled_count_++ % kSlots * kSlotBytes);
    request.set_size(payload->size());
    wire::PayloadReader(*payload).CopyTo(
        memory_->writable_bytes().subspan(request.offset(), request.size()));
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
  const TakeMemory take_memory_;
  SharedMemory* memory_ = nullptr;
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
  const auto take_memory = [&] { return (memory = TakeMemory()).get(); };
  const auto attempt = [&](wire::Stream& call) {
    // The server may still be reading the memory of an attempt that has failed.
    memory.reset();
    RingStream ring(call, take_memory);
    return body(ring);
  };
  const Status status = connection_.Call(
      *v1::WriteSharedRequest::descriptor(),
      {.bulk = true, .wait_for_turn = true, .stop = stop, .duplex = true}, attempt);
  // The server runs as another user or in another container, or a proxy refuses the call. If the
  // caller lacks the right, Write says so too.
  if (absl::IsUnimplemented(status) || absl::IsPermissionDenied(status)) {
    connection_.SuspendShortcut(kSharedWritesFeature);
    return false;
  }
  TK_RETURN_IF_ERROR(status);
  const std::scoped_lock lock(mutex_);
  if (memory) idle_.push_back(std::move(memory));
  return true;
}

}  // namespace tensorkeep
