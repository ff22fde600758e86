#include "server/checkpoints/manage/retain.h"

#include <algorithm>

#include "server/catalog/object_tables.h"
#include "server/checkpoints/lifecycle/removal_report.h"
#include "server/checkpoints/lifecycle/retention.h"
#include "server/checkpoints/state/lookups.h"

namespace tensorkeep::server {
namespace {

// For the runs that the scope's policy governs.
std::vector<Verdict> JudgeScope(const Store& store, Transaction& tx, const Name& scope) {
  if (!scope.run.empty()) return JudgeRun(store, tx, scope, Policies::Of(tx, scope));
  std::vector<Verdict> verdicts;
  for (const Name& run : ListRuns(tx, CheckpointState::kCommitted)) {
    if (run.project != scope.project) continue;
    const Policies policies = Policies::Of(tx, run);
    if (policies.inherited || (!policies.operators && !policies.jobs))
      std::ranges::move(JudgeRun(store, tx, run, policies), std::back_inserter(verdicts));
  }
  return verdicts;
}

void DescribePolicies(const Policies& policies, v1::RetainResponse& response) {
  if (const auto& shown = policies.operators ? policies.operators : policies.jobs)
    *response.mutable_policy() = ToMessage(*shown);
  if (policies.jobs) *response.mutable_job_policy() = ToMessage(*policies.jobs);
  response.set_only_job_policy(policies.jobs && !policies.operators);
  response.set_inherited(policies.inherited);
}

}  // namespace

Status Retain(Store& store, const v1::RetainRequest& request, Reply<v1::RetainResponse> reply) {
  TK_ASSIGN_OR_RETURN(const Name scope, ParseScope(request.scope()));
  TK_ASSIGN_OR_RETURN(const Policy wanted, ParsePolicy(request.policy()));
  TK_RETURN_IF_ERROR(CheckRequestKey(request.key()));
  const std::string key = RequestKeyFor(request.key());
  Pager pager(reply);
  std::vector<Verdict> verdicts;
  v1::Removals removed;
  TK_RETURN_IF_ERROR(store.catalog().Write([&](Transaction& tx) -> Status {
    // A dry run takes the very steps of a real one.
    if (request.dry_run() || (!request.has_policy() && !request.remove_policy()))
      tx.DiscardChanges();
    if (request.has_policy()) PutPolicy(tx, PolicyOwner::kOperator, scope, wanted);
    if (request.remove_policy()) {
      for (const PolicyOwner owner : {PolicyOwner::kOperator, PolicyOwner::kJob})
        RemovePolicy(tx, owner, scope);
    }
    DescribePolicies(Policies::Of(tx, scope), pager.page());
    verdicts = JudgeScope(store, tx, scope);
    Enforce(store, tx, verdicts, Occasion::kOrder, key);
    TK_ASSIGN_OR_RETURN(removed, ConcludeRemovals(store, tx, scope, key));
    std::vector<std::string> ids;
    for (const v1::Removal& removal : removed.checkpoints()) ids.push_back(removal.id());
    pager.page().set_freed_bytes(BytesLeftBehindBy(tx, ids, /*trash_holds=*/false));
    return OkStatus();
  }));

  for (const Verdict& verdict : verdicts) {
    v1::RetainResponse::Decision& message = *pager.page().add_decisions();
    message.set_name(verdict.row.name());
    message.set_id(verdict.row.id);
    message.set_kept_because(verdict.kept_because);
    TK_RETURN_IF_ERROR(pager.Added(message));
  }
  TK_RETURN_IF_ERROR(AddRemovals(removed, pager));
  return pager.Send();
}

}  // namespace tensorkeep::server
