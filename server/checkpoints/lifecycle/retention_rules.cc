#include "server/checkpoints/lifecycle/retention_rules.h"

#include <algorithm>
#include <cmath>

#include "core/base/quantity.h"

namespace tensorkeep::server {
namespace {

// Why each of a snapshot's checkpoints stays. The first reason that is given is the one shown.
class Reasons {
 public:
  explicit Reasons(const RunSnapshot& run) : run_(run), reasons_(run.checkpoints.size()) {
    for (size_t i = 0; i < run.checkpoints.size(); ++i) {
      if (!run.checkpoints[i].row.superseded) line_.push_back(i);
    }
  }

  const std::string& operator[](size_t i) const { return reasons_[i]; }

  // Records a reason for each checkpoint that the policy keeps. `whose` is appended to each reason.
  void Apply(const Policy& policy, std::string_view whose) {
    whose_ = whose;
    for (size_t place = 0; place < line_.size(); ++place) {
      const size_t i = line_[place];
      const CheckpointRow& row = run_.checkpoints[i].row;
      if (place < policy.last) Keep(i, fmt::format("among the last {}", policy.last));
      if (policy.every > 0 && row.step % policy.every == 0)
        Keep(i, fmt::format("a multiple of {}", policy.every));
      if (SaturatingSub(run_.now_ms, row.committed_ms.value_or(0)) / 1000 < policy.max_age_seconds)
        Keep(i, "younger than " + FormatDuration(static_cast<double>(policy.max_age_seconds)));
    }
    if (policy.best > 0) KeepBest(policy);
  }

 private:
  void Keep(size_t i, const std::string& reason) {
    if (reasons_[i].empty()) reasons_[i] = fmt::format("{}{}", reason, whose_);
  }

  void KeepBest(const Policy& policy) {
    std::vector<std::pair<double, size_t>> ranked;
    for (const size_t i : line_) {
      const RunSnapshot::Checkpoint& checkpoint = run_.checkpoints[i];
      if (checkpoint.row.has_nan_or_bad_mark()) continue;
      const auto metric = checkpoint.metrics.find(policy.metric);
      if (metric == checkpoint.metrics.end()) {
        // Evaluation lags training, and ends in any order. This also makes a mistyped metric
        // harmless.
        Keep(i, "waiting for its " + policy.metric);
      } else if (!std::isnan(metric->second)) {
        ranked.emplace_back(policy.higher_is_better ? -metric->second : metric->second, i);
      }
    }
    // Ties go to the newest checkpoint.
    std::ranges::sort(ranked);
    uint64_t places_left = policy.best;
    for (const auto& [value, i] : ranked) {
      if (places_left == 0) break;
      Keep(i, fmt::format("among the best {} by {}", policy.best, policy.metric));
      // A damaged checkpoint stays, and the next one stands in for it.
      if (!run_.checkpoints[i].row.damaged()) --places_left;
    }
  }

  const RunSnapshot& run_;
  // Indexes of the checkpoints that are not superseded, the newest first.
  std::vector<size_t> line_;
  std::vector<std::string> reasons_;
  std::string_view whose_;
};

bool HasAgeRule(const std::optional<Policy>& policy) {
  return policy && policy->max_age_seconds > 0;
}

}  // namespace

std::vector<Verdict> DecideRetention(const RunSnapshot& run, const Policies& policies) {
  Reasons reasons(run);
  if (policies.operators) reasons.Apply(*policies.operators, "");
  if (policies.jobs)
    reasons.Apply(*policies.jobs, policies.operators ? ", by the job's policy" : "");
  const std::vector<Protection> protections = FindProtections(run);

  // Removal by age is never routine, since it depends on a clock that may be wrong.
  const bool by_counts = !HasAgeRule(policies.operators) && !HasAgeRule(policies.jobs);
  const std::string fingerprint = policies.Fingerprint();
  uint64_t lowest_later_step = UINT64_MAX;
  std::vector<Verdict> verdicts;
  for (size_t i = 0; i < run.checkpoints.size(); ++i) {
    const CheckpointRow& row = run.checkpoints[i].row;
    Verdict& verdict =
        verdicts.emplace_back(Verdict{row, policies.can_remove() ? reasons[i] : "no rule is set"});
    if (verdict.kept_because.empty()) {
      verdict.kept_because = DescribeProtection(protections[i]);
      verdict.protection = protections[i];
    }
    if (row.superseded) continue;
    verdict.routine = by_counts && row.saved_under == fingerprint && row.step < lowest_later_step;
    lowest_later_step = std::min(lowest_later_step, row.step);
  }
  std::ranges::reverse(verdicts);
  return verdicts;
}

}  // namespace tensorkeep::server
