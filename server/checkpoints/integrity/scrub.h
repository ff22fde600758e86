// Verifying checkpoints in the background, to find corruption before a job needs them.
#pragma once

#include <chrono>
#include <functional>

#include "server/checkpoints/state/store.h"

namespace tensorkeep::server {

struct Scrubber {
  // Verifies the checkpoints that are due, the least recently checked first. Continues after an
  // error, and returns the first one.
  Status Run() const;

  Store& store;
  // Called after each segment, with the time to sleep in order to keep to the configured rate.
  // Returning CANCELLED ends the scrub.
  std::function<Status(std::chrono::duration<double>)> pause;
  std::function<void(const CheckpointRow&)> on_checked;
};

}  // namespace tensorkeep::server
