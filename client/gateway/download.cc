#include "client/gateway/download.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <future>

#include <absl/cleanup/cleanup.h>

#include "core/base/buffer_pool.h"

namespace tensorkeep {

namespace {

// Each download holds two windows. They shrink as downloads become many, so that together they stay
// within this budget until each is one chunk.
constexpr uint64_t kDownloadBudgetBytes = 128 * kMiB;
constexpr uint64_t kLargestWindowBytes = 8 * kMiB;

}  // namespace

Status Download(const OutputReader& file, uint64_t offset, uint64_t size,
                absl::FunctionRef<Status(Bytes)> write) {
  static std::atomic<uint64_t> download_count = 0;
  ++download_count;
  const absl::Cleanup finish = [] { --download_count; };

  const uint64_t end = offset + size;
  // Only one call runs at a time.
  const auto read_next = [&]() -> StatusOr<PooledBuffer> {
    const uint64_t share = std::bit_floor(kDownloadBudgetBytes / 2 / download_count);
    const uint64_t most = std::clamp<uint64_t>(share, kMiB, kLargestWindowBytes);
    PooledBuffer window(end - offset <= most ? end - offset : file.NextReadSize(offset, most));
    TK_RETURN_IF_ERROR(file.ReadAt(offset, window.bytes()));
    offset += window.bytes().size();
    return window;
  };
  for (StatusOr<PooledBuffer> window = read_next();;) {
    TK_RETURN_IF_ERROR(window.status());
    if (offset == end) return write(window->bytes());
    std::future<StatusOr<PooledBuffer>> next = std::async(std::launch::async, read_next);
    TK_RETURN_IF_ERROR(write(window->bytes()));
    window = next.get();
  }
}

}  // namespace tensorkeep
