#include "client/python/memory.h"

#include <algorithm>
#include <thread>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

#include "client/lib/control.h"

namespace tensorkeep::python {
namespace {

// memcpy would read each line of the target before writing it, and push the job's own data out of
// the cache.
void CopyPastCache(Bytes from, MutableBytes to) {
  size_t done = 0;
#ifdef __x86_64__
  // NOLINTBEGIN(portability-simd-intrinsics)
  if (reinterpret_cast<uintptr_t>(to.data()) % sizeof(__m128i) == 0) {
    for (; done + sizeof(__m128i) <= from.size(); done += sizeof(__m128i)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(&to[done]),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(&from[done])));
    }
    _mm_sfence();
  }
  // NOLINTEND(portability-simd-intrinsics)
#endif
  CopyBytes(from.subspan(done), to.subspan(done));
}

}  // namespace

void CopyMemory(const std::vector<std::tuple<uintptr_t, uintptr_t, size_t>>& copies) {
  // One core cannot use all of a machine's memory bandwidth.
  constexpr unsigned kMostThreads = 8;
  constexpr uint64_t kPieceBytes = 16 * kMiB;
  std::vector<std::pair<Bytes, MutableBytes>> pieces;
  for (const auto& [from, to, size] : copies) {
    for (uint64_t done = 0; done < size; done += kPieceBytes) {
      const uint64_t count = std::min(kPieceBytes, size - done);
      pieces.emplace_back(MemoryAt(from + done, count), MemoryAt(to + done, count));
    }
  }
  const unsigned threads = std::clamp(std::thread::hardware_concurrency(), 1U, kMostThreads);
  ParallelFor(pieces.size(), static_cast<int>(threads), {},
              [&](size_t i, const std::stop_token& /*stop*/) {
                CopyPastCache(pieces[i].first, pieces[i].second);
                return OkStatus();
              })
      .IgnoreError();
}

}  // namespace tensorkeep::python
