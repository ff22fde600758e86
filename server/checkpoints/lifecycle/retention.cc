#include "server/checkpoints/lifecycle/retention.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <ranges>

#include "core/quantity.h"
#include "server/catalog/label_tables.h"
#include "server/catalog/lease_table.h"
#include "server/catalog/object_tables.h"
#include "server/catalog/project_tables.h"
#include "server/checkpoints/lifecycle/collector.h"
#include "server/checkpoints/state/lookups.h"

namespace tensorkeep::server {
namespace {

struct Decision {
  CheckpointRow row;
  std::string kept_because;

  // The first reason is the one that is shown.
  void Keep(std::string reason) {
    if (kept_because.empty()) kept_because = std::move(reason);
  }
};

// `line` holds the run's checkpoints that are not superseded, the newest first.
void KeepBest(Transaction& tx, const PolicyRow& policy, std::span<Decision* const> line) {
  std::vector<std::pair<double, Decision*>> ranked;

  for (Decision* decision : line) {
    const std::vector<MetricValue> metrics = MetricsOf(tx, decision->row.id);
    const auto metric = std::ranges::find(metrics, policy.metric, &MetricValue::name);
    // Evaluation lags training, and ends in any order. This also makes a mistyped metric harmless.
    if (metric == metrics.end() && decision->row.healthy())
      decision->Keep("waiting for its " + policy.metric);
    if (metric != metrics.end() && decision->row.healthy() && !std::isnan(metric->value)) {
      ranked.emplace_back(policy.higher_is_better ? -metric->value : metric->value, decision);
    }
  }
  std::ranges::stable_sort(ranked, {}, &std::pair<double, Decision*>::first);
  for (size_t i = 0; i < std::min<uint64_t>(policy.best, ranked.size()); ++i) {
    ranked[i].second->Keep(fmt::format("among the best {} by {}", policy.best, policy.metric));
  }
}

void KeepByRules(Transaction& tx, const PolicyRow& policy, std::span<Decision* const> line) {
  for (size_t i = 0; i < line.size(); ++i) {
    const CheckpointRow& row = line[i]->row;
    if (i < policy.last) line[i]->Keep(fmt::format("among the last {}", policy.last));
    if (policy.every > 0 && row.step % policy.every == 0)
      line[i]->Keep(fmt::format("a multiple of {}", policy.every));
    if (Excess(tx.now_ms(), row.committed_ms.value_or(0)) / 1000 < policy.max_age_seconds) {
      line[i]->Keep("younger than " + FormatDuration(static_cast<double>(policy.max_age_seconds)));
    }
  }
  if (policy.best > 0) KeepBest(tx, policy, line);
}

bool HasRules(const PolicyRow& policy) {
  return policy.last > 0 || policy.every > 0 || policy.best > 0 || policy.max_age_seconds > 0;
}

// For all of the run's checkpoints, the oldest first.
std::vector<Decision> Decide(Transaction& tx, const Name& run,
                             const std::optional<PolicyRow>& policy) {
  std::vector<Decision> decisions;
  for (CheckpointRow& row : ListRun(tx, run, CheckpointState::kCommitted))
    decisions.push_back({std::move(row)});
  if (!policy || !HasRules(*policy)) {
    for (Decision& decision : decisions) decision.Keep("no rule is set");
    return decisions;
  }

  std::vector<Decision*> newest_first;
  for (size_t i = decisions.size(); i-- > 0;) newest_first.push_back(&decisions[i]);
  const auto superseded = std::ranges::stable_partition(
      newest_first, [](const Decision* d) { return !d->row.superseded; });
  const std::span<Decision* const> line(newest_first.begin(), superseded.begin());
  KeepByRules(tx, *policy, line);

  // Whatever the rules say. A superseded checkpoint counts as the healthy one only if it is the
  // last that a job could resume from.
  const auto healthy =
      std::ranges::find_if(newest_first, [](const Decision* d) { return d->row.healthy(); });
  if (healthy != newest_first.end()) (*healthy)->Keep("the newest healthy one");
  if (!line.empty()) line.front()->Keep("the latest");
  for (Decision& decision : decisions) {
    // So that a rollback to the wrong step loses nothing until the run has gone on from there.
    if (decision.row.superseded &&
        (line.empty() || decision.row.sequence > line.front()->row.sequence))
      decision.Keep("superseded, until the next commit");
    if (decision.kept_because.empty() && !TagsOf(tx, decision.row.id).empty())
      decision.Keep("tagged");
    if (decision.kept_because.empty() && IsBeingRead(tx, decision.row.id))
      decision.Keep("being read");
  }
  return decisions;
}

void EndUnkept(Transaction& tx, const std::vector<Decision>& decisions) {
  for (const Decision& decision : decisions) {
    if (decision.kept_because.empty())
      EndCheckpoint(tx, decision.row, "deleted by its retention policy");
  }
}

StatusOr<PolicyRow> ToRow(const Name& scope, const v1::RetentionPolicy& policy) {
  if (std::max({policy.last(), policy.every(), policy.best(), policy.max_age_seconds()}) >
      std::numeric_limits<int64_t>::max()) {
    return Invalid("a rule's number exceeds the limit of 2^63 - 1");
  }
  if (policy.best() > 0 || !policy.metric().empty())
    TK_RETURN_IF_ERROR(CheckLabel("metric name", policy.metric()));
  return PolicyRow{scope.project,
                   scope.run,
                   policy.last(),
                   policy.every(),
                   policy.best(),
                   policy.metric(),
                   policy.higher_is_better(),
                   policy.max_age_seconds()};
}

void ToMessage(const PolicyRow& row, v1::RetentionPolicy& policy) {
  policy.set_last(row.last);
  policy.set_every(row.every);
  policy.set_best(row.best);
  policy.set_metric(row.metric);
  policy.set_higher_is_better(row.higher_is_better);
  policy.set_max_age_seconds(row.max_age_seconds);
}

// For the runs that the scope's policy governs.
std::vector<Decision> DecideInScope(Transaction& tx, const Name& scope) {
  if (!scope.run.empty()) return Decide(tx, scope, PolicyInForce(tx, scope.project, scope.run));
  std::vector<Decision> decisions;
  for (const Name& run : ListRuns(tx)) {
    if (run.project != scope.project) continue;
    const std::optional<PolicyRow> policy = PolicyInForce(tx, run.project, run.run);
    if (!policy || policy->run.empty())
      std::ranges::move(Decide(tx, run, policy), std::back_inserter(decisions));
  }
  return decisions;
}

}  // namespace

StatusOr<Name> ParseScope(std::string_view scope) {
  if (scope.ends_with('/')) {
    scope.remove_suffix(1);
    TK_RETURN_IF_ERROR(CheckProject(scope));
    return Name{std::string(scope)};
  }
  TK_ASSIGN_OR_RETURN(Name run, ParseName(scope));
  if (run.version != Name::Version::kNone)
    return Invalid("a policy is for a whole run; leave out the version of {}", run.ToString());
  return run;
}

Status ApplyPolicy(Store& store, const Name& run) {
  const auto decide = [&](Transaction& tx) {
    const std::optional<PolicyRow> policy = PolicyInForce(tx, run.project, run.run);
    return policy ? Decide(tx, run, policy) : std::vector<Decision>();
  };
  // Most often nothing goes, and finding that out need not hold up the writers.
  TK_ASSIGN_OR_RETURN(const std::vector<Decision> decisions, store.catalog.Read(decide));
  if (std::ranges::none_of(decisions, &std::string::empty, &Decision::kept_because))
    return OkStatus();
  return store.catalog.Write([&](Transaction& tx) { EndUnkept(tx, decide(tx)); });
}

Status Retain(Store& store, const v1::RetainRequest& request, Reply<v1::RetainResponse> reply) {
  TK_ASSIGN_OR_RETURN(const Name scope, ParseScope(request.scope()));
  TK_ASSIGN_OR_RETURN(const PolicyRow wanted, ToRow(scope, request.policy()));
  Pager pager(reply);
  std::vector<Decision> decisions;
  TK_RETURN_IF_ERROR(store.catalog.Write([&](Transaction& tx) {
    // A dry run takes the very steps of a real one.
    if (request.dry_run()) tx.DiscardChanges();
    if (request.has_policy()) PutPolicy(tx, wanted);
    if (request.remove_policy()) RemovePolicy(tx, scope.project, scope.run);
    if (const auto policy = PolicyInForce(tx, scope.project, scope.run)) {
      ToMessage(*policy, *pager.page().mutable_policy());
      pager.page().set_inherited(policy->run != scope.run);
    }
    decisions = DecideInScope(tx, scope);
    std::vector<std::string> going;
    for (const Decision& decision : decisions) {
      if (decision.kept_because.empty()) going.push_back(decision.row.id);
    }
    pager.page().set_freed_bytes(BytesHeldOnlyBy(tx, going));
    EndUnkept(tx, decisions);
  }));
  TK_RETURN_IF_ERROR(Collect(store));

  for (const Decision& decision : decisions) {
    v1::RetainResponse::Decision& message = *pager.page().add_decisions();
    message.set_name(decision.row.name());
    message.set_kept_because(decision.kept_because);
    TK_RETURN_IF_ERROR(pager.Added(message));
  }
  return pager.Send();
}

}  // namespace tensorkeep::server
