#include "server/checkpoints/lifecycle/retention.h"

#include <algorithm>

#include "server/catalog/tables/labels.h"
#include "server/checkpoints/lifecycle/removal.h"

namespace tensorkeep::server {

std::vector<Verdict> JudgeRun(const Store& store, Transaction& tx, const Name& run,
                              const Policies& policies) {
  RunSnapshot snapshot = RunSnapshot::Take(store, tx, run);
  for (const std::optional<Policy>& policy : {policies.operators, policies.jobs}) {
    if (!policy || policy->best == 0) continue;
    const std::map<std::string, double> values = MetricInRun(tx, run, policy->metric);
    for (RunSnapshot::Checkpoint& checkpoint : snapshot.checkpoints) {
      if (const auto value = values.find(checkpoint.row.id); value != values.end())
        checkpoint.metrics[policy->metric] = value->second;
    }
  }
  return DecideRetention(snapshot, policies);
}

void EnforceVerdicts(Store& store, Transaction& tx, const std::vector<Verdict>& verdicts,
                     RetentionTrigger trigger, const std::string& request_key) {
  for (const Verdict& verdict : verdicts) {
    if (!verdict.is_due()) continue;
    CheckpointRow row = verdict.row;
    const bool routine = verdict.routine && trigger == RetentionTrigger::kProgress;
    if (trigger == RetentionTrigger::kOrder) {
      // Even if readers delay the removal, it must not count as routine turnover later.
      row.saved_under.clear();
      row.overwritten_as.clear();
      UpdateCheckpoint(tx, row, &CheckpointRow::saved_under, &CheckpointRow::overwritten_as);
    }
    if (verdict.kept_because.empty())
      Remove(store, tx, row, routine ? Cause::kPushedOut : Cause::kRetention, request_key);
  }
}

void ApplyRetention(Store& store, Transaction& tx, const Name& run, RetentionTrigger trigger,
                    const std::string& request_key) {
  constexpr uint64_t kLongRun = 250;
  const Policies policies = Policies::Of(tx, run);
  if (!policies.can_remove()) return;
  if (trigger == RetentionTrigger::kProgress && HasMoreThan(tx, run, kLongRun)) return;
  EnforceVerdicts(store, tx, JudgeRun(store, tx, run, policies), trigger, request_key);
}

Status SweepRun(Store& store, const Name& run) {
  const auto judge = [&](Transaction& tx) {
    const Policies policies = Policies::Of(tx, run);
    return policies.can_remove() ? JudgeRun(store, tx, run, policies) : std::vector<Verdict>();
  };
  TK_ASSIGN_OR_RETURN(const std::vector<Verdict> verdicts, store.catalog().Read(judge));
  if (std::ranges::none_of(verdicts, &std::string::empty, &Verdict::kept_because))
    return OkStatus();
  return store.catalog().Write([&](Transaction& tx) {
    EnforceVerdicts(store, tx, judge(tx), RetentionTrigger::kProgress, "");
  });
}

}  // namespace tensorkeep::server
