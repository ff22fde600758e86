#include "core/base/stop.h"

#include <condition_variable>
#include <mutex>

namespace tensorkeep {

Status CheckStop(const std::stop_token& stop) {
  return stop.stop_requested() ? Error(StatusCode::kCancelled, "cancelled") : OkStatus();
}

Status SleepFor(std::chrono::milliseconds time, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, time, [] { return false; });
  return CheckStop(stop);
}

}  // namespace tensorkeep
