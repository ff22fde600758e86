#include "core/base/parallel.h"

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

#include "core/base/stop.h"

namespace tensorkeep {

Status ParallelFor(size_t count, int threads, const std::stop_token& stop,
                   absl::FunctionRef<Status(size_t, const std::stop_token&)> task) {
  std::stop_source halt;
  const std::stop_callback forward(stop, [&] { halt.request_stop(); });
  std::atomic<size_t> next = 0;
  Status first_error;
  const auto work = [&] {
    for (size_t i = next++; i < count && !halt.stop_requested(); i = next++) {
      Status status = task(i, halt.get_token());
      // request_stop() returns true only once, so only one thread writes `first_error`.
      if (!status.ok() && halt.request_stop()) first_error = std::move(status);
    }
  };
  {
    std::vector<std::jthread> helpers;
    for (size_t i = 1; i < std::min<size_t>(count, std::max(threads, 1)); ++i)
      helpers.emplace_back(work);
    work();
  }
  TK_RETURN_IF_ERROR(first_error);
  return CheckStop(stop);
}

}  // namespace tensorkeep
