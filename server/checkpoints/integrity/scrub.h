// Finding rot before a job needs the checkpoint.
#pragma once

#include <chrono>
#include <functional>

#include "server/checkpoints/state/store.h"

namespace tensorkeep::server {

struct Scrubber {
  // Verifies the checkpoints that are due, the longest unchecked first. An error with one does not
  // keep the others from their turn.
  Status Run() const;

  Store& store;
  // Called after each segment, with the time for which its bytes count at the settings' rate.
  // CANCELLED ends the run.
  std::function<Status(std::chrono::duration<double>)> pause;
  std::function<void(const CheckpointRow&)> on_checked;
};

}  // namespace tensorkeep::server
