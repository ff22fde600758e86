#include "core/base/buffer_pool.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <map>
#include <mutex>
#include <new>
#include <vector>

namespace tensorkeep {
namespace {

constexpr size_t kPageBytes = 4 * kKiB;
constexpr size_t kHugePageBytes = 2 * kMiB;
constexpr size_t kMaxIdleBytes = 96 * kMiB;

std::align_val_t AlignmentFor(size_t capacity) {
  return std::align_val_t{capacity >= kHugePageBytes ? kHugePageBytes : kPageBytes};
}

struct IdleBuffers {
  std::mutex mutex;
  std::map<size_t, std::vector<std::byte*>> by_capacity;
  size_t bytes = 0;
};

// Never destroyed: gRPC's threads may return a buffer while the process exits.
IdleBuffers& Idle() {
  static auto* const kIdle = new IdleBuffers;
  return *kIdle;
}

std::byte* TakeOrAllocate(size_t capacity) {
  {
    IdleBuffers& idle = Idle();
    const std::scoped_lock lock(idle.mutex);
    if (std::vector<std::byte*>& stack = idle.by_capacity[capacity]; !stack.empty()) {
      std::byte* const warmest = stack.back();
      stack.pop_back();
      idle.bytes -= capacity;
      return warmest;
    }
  }
  void* const memory = ::operator new(capacity, AlignmentFor(capacity));
  // Huge pages let a direct write reach the device as a few long runs. This is only a hint.
  if (capacity >= kHugePageBytes) madvise(memory, capacity, MADV_HUGEPAGE);
  return static_cast<std::byte*>(memory);
}

}  // namespace

PooledBuffer::PooledBuffer(size_t size) : size_(size) {
  const size_t capacity = std::bit_ceil(std::max(size, kPageBytes));
  memory_ = {TakeOrAllocate(capacity), Recycle{capacity}};
}

void PooledBuffer::Recycle::operator()(std::byte* memory) const {
  {
    IdleBuffers& idle = Idle();
    const std::scoped_lock lock(idle.mutex);
    if (idle.bytes + capacity <= kMaxIdleBytes) {
      idle.by_capacity[capacity].push_back(memory);
      idle.bytes += capacity;
      return;
    }
  }
  ::operator delete(memory, AlignmentFor(capacity));
}

}  // namespace tensorkeep
