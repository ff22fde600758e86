// Reports the progress of a call to its Control.
#pragma once

#include <cstdint>
#include <mutex>

#include "client/lib/options.h"

namespace tensorkeep {

// Adds up the progress of several threads. `control` must outlive it.
class ProgressMeter {
 public:
  ProgressMeter(const Control& control, uint64_t total_bytes)
      : control_(control), total_bytes_(total_bytes) {}

  // The progress of one thread's task, which may restart. Bytes that it transfers twice count once.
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
