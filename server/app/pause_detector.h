// Detecting that this process was paused, as under SIGSTOP or while its machine was suspended.
#pragma once

#include <atomic>
#include <chrono>
#include <thread>

namespace tensorkeep::server {

// Safe to use from several threads.
class PauseDetector {
 public:
  // Pauses shorter than `shortest` are ignored.
  explicit PauseDetector(std::chrono::milliseconds shortest);

  // The time since the last pause. Very long if there has been none.
  std::chrono::milliseconds RunningFor() const;

  // Counts this moment as the end of a pause.
  void NotePause() { resumed_ = Clock::now(); }

 private:
  // This uses the system clock, because the steady clock stops while the machine sleeps and leases
  // do not.
  using Clock = std::chrono::system_clock;

  bool HasPaused() const;

  const std::chrono::milliseconds shortest_;
  std::atomic<Clock::time_point> last_tick_ = Clock::now();
  std::atomic<Clock::time_point> resumed_ = Clock::time_point();
  std::jthread ticker_;
};

}  // namespace tensorkeep::server
