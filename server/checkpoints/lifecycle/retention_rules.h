// What retention keeps, as a pure function of a run's rows and its policies.
#pragma once

#include <string>
#include <vector>

#include "server/checkpoints/lifecycle/policies.h"
#include "server/checkpoints/lifecycle/protection.h"

namespace tensorkeep::server {

struct Verdict {
  // Whether the checkpoint is to be removed, at once or when its readers and watchers have
  // finished.
  bool is_due() const {
    return kept_because.empty() || protection == Protection::kBeingRead ||
           protection == Protection::kAwaited;
  }

  CheckpointRow row;
  // Why the checkpoint is kept. Empty if it is to be removed.
  std::string kept_because;
  // The protection that keeps the checkpoint, if no policy does.
  Protection protection = Protection::kNone;
  // Whether its removal would be routine turnover: it was saved under these same policies, and
  // later steps push it out by their counts.
  bool routine = false;
};

// Returns a verdict for each of the run's checkpoints, the oldest first.
std::vector<Verdict> DecideRetention(const RunSnapshot& run, const Policies& policies);

}  // namespace tensorkeep::server
