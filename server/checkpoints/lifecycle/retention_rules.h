// What retention keeps, as a pure function of a run's rows and its policies.
#pragma once

#include <string>
#include <vector>

#include "server/checkpoints/lifecycle/policies.h"
#include "server/checkpoints/lifecycle/protection.h"

namespace tensorkeep::server {

struct Verdict {
  // It goes, at once or when its readers have finished.
  bool is_due() const { return kept_because.empty() || protection == Protection::kBeingRead; }

  CheckpointRow row;
  // Empty if it goes.
  std::string kept_because;
  // What keeps it, if no policy does.
  Protection protection = Protection::kNone;
  // It was saved under these very policies, and later steps push it out by their counts.
  bool routine = false;
};

// One for each of the run's checkpoints, the oldest first.
std::vector<Verdict> Decide(const RunSnapshot& run, const Policies& policies);

}  // namespace tensorkeep::server
