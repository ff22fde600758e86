// Running work under a Control: in parallel, counted, and stoppable.
#pragma once

#include <cstdint>
#include <mutex>
#include <stop_token>

#include <absl/functional/function_ref.h>

#include "client/lib/options.h"
#include "core/stop.h"

namespace tensorkeep {

// Runs tasks [0, count) on up to `threads` threads, the caller's among them. The first error stops
// the others, through the token that they are given, and is the result.
Status ParallelFor(size_t count, int threads, const std::stop_token& stop,
                   absl::FunctionRef<Status(size_t, const std::stop_token&)> task);

// Adds up the progress of several threads. `control` must outlive it.
class ProgressMeter {
 public:
  ProgressMeter(const Control& control, uint64_t total_bytes)
      : control_(control), total_bytes_(total_bytes) {}

  // One thread's task, which may have to start over. Bytes that it moves twice count once.
  class Task {
   public:
    explicit Task(ProgressMeter& meter) : meter_(meter) {}
    void Restart() { done_ = 0; }
    void Add(uint64_t bytes) { Reach(done_ + bytes); }
    void Reach(uint64_t bytes);

   private:
    ProgressMeter& meter_;
    uint64_t done_ = 0;
    uint64_t counted_ = 0;
  };

  void Add(uint64_t bytes);

 private:
  const Control& control_;
  const uint64_t total_bytes_;
  std::mutex mutex_;
  uint64_t done_bytes_ = 0;
};

}  // namespace tensorkeep
