#include "client/python/memory.h"

#include <algorithm>
#include <stdexcept>
#include <thread>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

#include "core/base/parallel.h"

namespace tensorkeep::python {
namespace {

// Copies with non-temporal stores. memcpy would read each cache line of the target before writing
// it, and evict the job's own data from the CPU's cache.
void CopyNonTemporal(Bytes from, MutableBytes to) {
  size_t done = 0;
#ifdef __x86_64__
  // NOLINTBEGIN(portability-simd-intrinsics)
  if (reinterpret_cast<uintptr_t>(to.data()) % sizeof(__m128i) == 0) {
    constexpr size_t kLineBytes = 64;
    constexpr size_t kPageBytes = 4096;
    for (; done + 3 * kPageBytes <= from.size(); done += kLineBytes) {
      // The CPU's own prefetcher stops at the end of a page. For the target, only the page's
      // address needs looking up ahead of time.
      __builtin_prefetch(&from[done + kPageBytes]);
      if (done % kPageBytes == 0) __builtin_prefetch(&to[done + 3 * kPageBytes - 1], 0, 0);
      for (size_t at = done; at < done + kLineBytes; at += sizeof(__m128i)) {
        _mm_stream_si128(reinterpret_cast<__m128i*>(&to[at]),
                         _mm_loadu_si128(reinterpret_cast<const __m128i*>(&from[at])));
      }
    }
    _mm_sfence();
  }
  // NOLINTEND(portability-simd-intrinsics)
#endif
  CopyBytes(from.subspan(done), to.subspan(done));
}

// Large ranges are cut into pieces of this size, so that several threads can share them.
constexpr uint64_t kPieceBytes = 16 * kMiB;

template <typename Work>
void ForEachPiece(size_t count, Work work) {
  // One core cannot use all of a machine's memory bandwidth.
  constexpr unsigned kMostThreads = 8;
  const unsigned threads = std::clamp(std::thread::hardware_concurrency(), 1U, kMostThreads);
  ParallelFor(count, static_cast<int>(threads), {}, [&](size_t i, const std::stop_token& /*stop*/) {
    work(i);
    return OkStatus();
  }).IgnoreError();
}

}  // namespace

MutableBytes MemoryAt(uintptr_t address, size_t size) {
  if (address == 0 && size != 0) throw std::invalid_argument("a tensor has no memory");
  return {reinterpret_cast<std::byte*>(address), size};  // NOLINT(performance-no-int-to-ptr)
}

void CopyMemory(const std::vector<std::tuple<uintptr_t, uintptr_t, size_t>>& copies) {
  std::vector<std::pair<Bytes, MutableBytes>> pieces;
  for (const auto& [from, to, size] : copies) {
    for (uint64_t done = 0; done < size; done += kPieceBytes) {
      const uint64_t count = std::min(kPieceBytes, size - done);
      pieces.emplace_back(MemoryAt(from + done, count), MemoryAt(to + done, count));
    }
  }
  ForEachPiece(pieces.size(),
               [&](size_t i) { CopyNonTemporal(pieces[i].first, pieces[i].second); });
}

std::vector<Hash> HashMemory(const std::vector<std::pair<uintptr_t, size_t>>& ranges) {
  std::vector<Bytes> pieces;
  for (const auto& [address, size] : ranges) {
    for (uint64_t done = 0; done < size; done += kPieceBytes)
      pieces.emplace_back(MemoryAt(address + done, std::min(kPieceBytes, size - done)));
  }
  std::vector<Hash> of_pieces(pieces.size());
  ForEachPiece(pieces.size(), [&](size_t i) { of_pieces[i] = HashOf(pieces[i]); });

  std::vector<Hash> hashes;
  hashes.reserve(ranges.size());
  for (auto next = of_pieces.begin(); const auto& [address, size] : ranges) {
    std::string joined;
    for (uint64_t done = 0; done < size; done += kPieceBytes) joined += (next++)->Encode();
    hashes.push_back(HashOf(AsBytes(joined)));
  }
  return hashes;
}

}  // namespace tensorkeep::python
