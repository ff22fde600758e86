#include "tests/bench/programs/heap_meter.h"

#include <malloc.h>

#include <atomic>
#include <cstdlib>

namespace {

std::atomic<int64_t> held_bytes;
std::atomic<int64_t> peak_bytes;

}  // namespace

void* operator new(size_t size) {
  void* const memory = std::malloc(size);
  if (memory == nullptr) std::abort();
  const int64_t held = held_bytes += static_cast<int64_t>(malloc_usable_size(memory));
  if (held > peak_bytes) peak_bytes = held;
  return memory;
}

[[gnu::noinline]] void operator delete(void* memory) noexcept {
  held_bytes -= static_cast<int64_t>(malloc_usable_size(memory));
  std::free(memory);
}

void operator delete(void* memory, size_t /*size*/) noexcept { operator delete(memory); }

namespace tensorkeep::bench {

int64_t PeakHeapOf(const std::function<void()>& work) {
  const int64_t before = peak_bytes = held_bytes.load();
  work();
  return peak_bytes - before;
}

}  // namespace tensorkeep::bench
