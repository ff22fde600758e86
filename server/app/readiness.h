// Tracking whether the catalog and the object store work.
#pragma once

#include <atomic>
#include <chrono>
#include <mutex>

#include "server/checkpoints/state/store.h"

namespace tensorkeep::server {

// A full store counts as ready, since it can still be read and deleted from.
class Readiness {
 public:
  explicit Readiness(Store& store) : store_(store) {}

  // Records a call's result, so that Probe tests writing after a server-side failure. Safe to call
  // from any thread.
  void NoteOutcome(const Status& status);

  // Tests the catalog and the store. It only reads until some call fails on the server's side; from
  // then on it also writes, until a write succeeds. Only one thread may call it.
  Status Probe();

  // Verdict returns the last verdict that was set, or an error once that is some seconds old, since
  // a probe may hang. Both are safe to call from any thread.
  void SetVerdict(const Status& verdict);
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
