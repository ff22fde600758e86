#include "server/app/pause_detector.h"

#include "core/base/stop.h"

namespace tensorkeep::server {

PauseDetector::PauseDetector(std::chrono::milliseconds shortest)
    : shortest_(shortest), ticker_([this](const std::stop_token& stop) {
        while (SleepFor(shortest_ / 4, stop).ok()) {
          if (HasPaused()) NotePause();
          last_tick_ = Clock::now();
        }
      }) {}

std::chrono::milliseconds PauseDetector::RunningFor() const {
  // The ticker may not have woken yet.
  if (HasPaused()) return {};
  return std::chrono::floor<std::chrono::milliseconds>(Clock::now() - resumed_.load());
}

bool PauseDetector::HasPaused() const {
  // A jump of the clock counts as a pause, since it upsets the leases just as much.
  return std::chrono::abs(Clock::now() - last_tick_.load()) > shortest_;
}

}  // namespace tensorkeep::server
