// Applying a run's retention policies.
#pragma once

#include <string>
#include <vector>

#include "server/checkpoints/lifecycle/retention_rules.h"

namespace tensorkeep::server {

// Why retention runs.
enum class Occasion : uint8_t {
  // The run has gone on: by a commit, a metric's first value, a reader's end, or time.
  kProgress,
  // Someone has changed a policy, a label or the history. That may be a mistake, so nothing that it
  // removes is routine turnover.
  kOrder,
};

// What these policies would keep of the run. Changes nothing.
std::vector<Verdict> JudgeRun(const Store& store, Transaction& tx, const Name& run,
                              const Policies& policies);

// Removes what the verdicts do not keep.
void Enforce(Store& store, Transaction& tx, const std::vector<Verdict>& verdicts, Occasion occasion,
             const std::string& request_key);

// Both of the above, with the policies in force. A policy looks at its whole run, and the time of a
// save must not grow with that. So on progress, a run of over 250 checkpoints is left to SweepRun.
void ApplyRetention(Store& store, Transaction& tx, const Name& run, Occasion occasion,
                    const std::string& request_key);

// Applies retention to a run of any length, in transactions of its own. Only reads if nothing goes.
Status SweepRun(Store& store, const Name& run);

}  // namespace tensorkeep::server
