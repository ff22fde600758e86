// Applying a run's retention policies.
#pragma once

#include <string>
#include <vector>

#include "server/checkpoints/lifecycle/retention_rules.h"

namespace tensorkeep::server {

// Why retention runs.
enum class RetentionTrigger : uint8_t {
  // The run has made normal progress: a commit, a metric's first value, a reader's end, or the
  // passing of time.
  kProgress,
  // Someone has changed a policy, a label or the history. That may be a mistake, so nothing that
  // retention then removes is routine turnover.
  kOrder,
};

// Decides which of the run's checkpoints these policies would keep. Changes nothing.
std::vector<Verdict> JudgeRun(const Store& store, Transaction& tx, const Name& run,
                              const Policies& policies);

// Removes what the verdicts do not keep.
void EnforceVerdicts(Store& store, Transaction& tx, const std::vector<Verdict>& verdicts,
                     RetentionTrigger trigger, const std::string& request_key);

// Calls JudgeRun and EnforceVerdicts with the policies in force. Judging reads the whole run, and
// the time of a save must not grow with the run. So for kProgress, a run of over 250 checkpoints is
// left to SweepRun.
void ApplyRetention(Store& store, Transaction& tx, const Name& run, RetentionTrigger trigger,
                    const std::string& request_key);

// Applies retention to a run of any length, in transactions of its own. Writes nothing unless a
// checkpoint is to be removed.
Status SweepRun(Store& store, const Name& run);

}  // namespace tensorkeep::server
