#include "server/catalog/tables/policies.h"

#include "server/catalog/tables/revisions.h"

namespace tensorkeep::server {
namespace {

std::string_view TableOf(PolicyOwner owner) {
  return owner == PolicyOwner::kJob ? "job_policies" : "policies";
}

}  // namespace

Policy PolicyOf(const v1::RetentionPolicy& message) {
  return {message.last(),
          message.every(),
          message.best(),
          message.metric(),
          message.higher_is_better(),
          message.max_age_seconds()};
}

v1::RetentionPolicy ToMessage(const Policy& policy) {
  v1::RetentionPolicy message;
  message.set_last(policy.last);
  message.set_every(policy.every);
  message.set_best(policy.best);
  message.set_metric(policy.metric);
  message.set_higher_is_better(policy.higher_is_better);
  message.set_max_age_seconds(policy.max_age_seconds);
  return message;
}

void PutPolicy(Transaction& tx, PolicyOwner owner, const Name& scope, const Policy& policy) {
  RemovePolicy(tx, owner, scope);
  tx.Run(fmt::format("INSERT INTO {} (project, run, keep_last, keep_every, keep_best, metric, "
                     "higher_is_better, max_age_seconds) VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
                     TableOf(owner)),
         scope.project, scope.run, policy.last, policy.every, policy.best, policy.metric,
         policy.higher_is_better, policy.max_age_seconds);
}

void RemovePolicy(Transaction& tx, PolicyOwner owner, const Name& scope) {
  tx.Run(fmt::format("DELETE FROM {} WHERE project = $1 AND run = $2", TableOf(owner)),
         scope.project, scope.run);
  tx.NoteChange(ScopeSubject(scope));
}

std::optional<Policy> FindPolicy(Transaction& tx, PolicyOwner owner, const Name& scope) {
  return tx.First<Policy>(
      fmt::format("SELECT * FROM {} WHERE project = $1 AND run = $2", TableOf(owner)),
      scope.project, scope.run);
}

bool HasAnyPolicy(Transaction& tx) {
  return tx.Number("SELECT 1 FROM policies UNION ALL SELECT 1 FROM job_policies LIMIT 1") != 0;
}

}  // namespace tensorkeep::server
