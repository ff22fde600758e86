#include "server/checkpoints/lifecycle/policies.h"

#include <algorithm>
#include <limits>

namespace tensorkeep::server {

Policies Policies::Of(Transaction& tx, const Name& scope) {
  return Of([&](PolicyOwner owner, const Name& each) { return FindPolicy(tx, owner, each); },
            scope);
}

Policies Policies::Of(Finder find, const Name& scope) {
  Policies policies = {find(PolicyOwner::kOperator, scope), find(PolicyOwner::kJob, scope)};
  if (policies.operators || policies.jobs || scope.run.empty()) return policies;
  policies.operators = find(PolicyOwner::kOperator, {scope.project});
  policies.inherited = policies.operators.has_value();
  return policies;
}

bool Policies::can_remove() const {
  return (operators || jobs) && !(operators && operators->keeps_everything()) &&
         !(jobs && jobs->keeps_everything());
}

std::string Policies::Fingerprint() const {
  if (!operators && !jobs) return "";
  std::string text;
  for (const std::optional<Policy>& policy : {operators, jobs}) {
    const Policy rules = policy.value_or(Policy());
    text += fmt::format("{} {} {} {} {} {}\n", rules.last, rules.every, rules.best,
                        rules.higher_is_better, rules.max_age_seconds, rules.metric);
  }
  return HashOf(AsBytes(text)).Hex();
}

bool Policies::OperatorOverrulesJob() const {
  if (!operators || !jobs || jobs->keeps_everything()) return false;
  const bool same_ranking =
      operators->metric == jobs->metric && operators->higher_is_better == jobs->higher_is_better;
  const bool more_multiples =
      operators->every > 0 && (jobs->every == 0 || operators->every % jobs->every != 0);
  return operators->keeps_everything() || operators->last > std::max<uint64_t>(jobs->last, 1) ||
         more_multiples || operators->best > (same_ranking ? jobs->best : 0) ||
         operators->max_age_seconds > jobs->max_age_seconds;
}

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

StatusOr<Policy> ParsePolicy(const v1::RetentionPolicy& message) {
  if (std::max({message.last(), message.every(), message.best(), message.max_age_seconds()}) >
      std::numeric_limits<int64_t>::max()) {
    return Invalid("a rule's number exceeds the limit of 2^63 - 1");
  }
  if (message.best() > 0 || !message.metric().empty())
    TK_RETURN_IF_ERROR(CheckLabel("metric name", message.metric()));
  return PolicyOf(message);
}

}  // namespace tensorkeep::server
