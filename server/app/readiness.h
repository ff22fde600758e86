// Whether the catalog and the store work.
#pragma once

#include <atomic>
#include <chrono>
#include <mutex>

#include "server/checkpoints/state/store.h"

namespace tensorkeep::server {

// A full store is ready: it can be read and emptied.
class Readiness {
 public:
  explicit Readiness(Store& store) : store_(store) {}

  // From any thread.
  void NoteOutcome(const Status& status);

  // For one thread. It only reads, until some call fails for a reason of the server's own; from
  // then on it writes too, until that works.
  Status Probe();

  // From any thread. The verdict is the last one given, or an error once that is some seconds old,
  // since a probe may hang.
  void Judge(const Status& verdict);
  Status Verdict() const;

 private:
  using Clock = std::chrono::steady_clock;

  Status TryWriting();

  Store& store_;
  std::atomic<bool> suspect_ = false;

  mutable std::mutex mutex_;
  Status verdict_;
  Clock::time_point judged_at_ = Clock::now();
};

}  // namespace tensorkeep::server
