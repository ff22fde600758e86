// Whether the catalog and the store work.
#pragma once

#include <atomic>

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

 private:
  Status TryWriting();

  Store& store_;
  std::atomic<bool> suspect_ = false;
};

}  // namespace tensorkeep::server
