#include "server/checkpoints/manage/retain.h"

#include <algorithm>

#include "server/catalog/tables/objects.h"
#include "server/checkpoints/lifecycle/removal.h"
#include "server/checkpoints/lifecycle/removal_report.h"
#include "server/checkpoints/lifecycle/retention.h"
#include "server/checkpoints/lifecycle/trash.h"
#include "server/checkpoints/state/lookups.h"

namespace tensorkeep::server {
namespace {

void DescribePolicies(const Policies& policies, v1::RetainResponse& response) {
  if (const auto& shown = policies.operators ? policies.operators : policies.jobs)
    *response.mutable_policy() = ToMessage(*shown);
  if (policies.jobs) *response.mutable_job_policy() = ToMessage(*policies.jobs);
  response.set_only_job_policy(policies.jobs && !policies.operators);
  response.set_inherited(policies.inherited);
}

// Carries out one Retain call. It takes the catalog's write lock for one run at a time, and only
// for runs in which something is removed.
class Retainer {
 public:
  Retainer(Store& store, const v1::RetainRequest& request, Name scope)
      : store_(store), request_(request), scope_(std::move(scope)) {}

  // Fills in all of the response but its lists.
  Status Run(v1::RetainResponse& response) {
    const bool changes = !request_.dry_run() && (request_.has_policy() || request_.remove_policy());
    TK_RETURN_IF_ERROR(changes ? Apply() : Rehearse());
    return store_.catalog().Read([&](Transaction& tx) {
      if (changes) removed_ = DescribeRemovals(store_, tx, scope_, key_);
      DescribePolicies(PoliciesOf(tx, scope_), response);
      response.set_freed_bytes(BytesLeftBehindBy(tx, IdsOf(removed_), /*trash_holds=*/false));
    });
  }

  const std::vector<Verdict>& verdicts() const { return verdicts_; }
  const v1::Removals& removed() const { return removed_; }

 private:
  Status Apply() {
    TK_RETURN_IF_ERROR(store_.journal().Write([&](Transaction& tx) {
      if (request_.has_policy())
        PutPolicy(tx, PolicyOwner::kOperator, scope_, PolicyOf(request_.policy()));
      if (request_.remove_policy()) {
        for (const PolicyOwner owner : {PolicyOwner::kOperator, PolicyOwner::kJob})
          RemovePolicy(tx, owner, scope_);
      }
      if (scope_.run.empty()) return OkStatus();
      verdicts_ = JudgeAndEnforce(tx, scope_);
      return TrimTrashIfDiskFull(store_, tx);
    }));
    if (!scope_.run.empty()) return OkStatus();

    TK_ASSIGN_OR_RETURN(const std::vector<Name> runs, RunsInScope());
    for (const Name& run : runs) {
      StatusOr<std::vector<Verdict>> verdicts =
          store_.catalog().Read([&](Transaction& tx) { return Judge(tx, run); });
      if (verdicts.ok() && std::ranges::any_of(*verdicts, &Verdict::is_due))
        verdicts =
            store_.catalog().Write([&](Transaction& tx) { return JudgeAndEnforce(tx, run); });
      TK_RETURN_IF_ERROR(verdicts.status());
      std::ranges::move(*verdicts, std::back_inserter(verdicts_));
    }
    return store_.journal().Write([&](Transaction& tx) { return TrimTrashIfDiskFull(store_, tx); });
  }

  Status Rehearse() {
    TK_ASSIGN_OR_RETURN(const std::vector<Name> runs, RunsInScope());
    for (const Name& run : runs) {
      TK_RETURN_IF_ERROR(store_.catalog().Read([&](Transaction& tx) {
        for (Verdict& verdict : Judge(tx, run)) {
          if (verdict.kept_because.empty())
            *removed_.add_checkpoints() =
                PreviewRemoval(store_, tx, verdict.row, Cause::kRetention);
          verdicts_.push_back(std::move(verdict));
        }
      }));
    }
    removed_.set_count(removed_.checkpoints_size());
    removed_.set_trash_seconds(store_.settings().trash_for.count());
    return OkStatus();
  }

  StatusOr<std::vector<Name>> RunsInScope() const {
    if (!scope_.run.empty()) return std::vector{scope_};
    TK_ASSIGN_OR_RETURN(std::vector<Name> runs, store_.catalog().Read([](Transaction& tx) {
      return ListRuns(tx, CheckpointState::kCommitted);
    }));
    std::erase_if(runs, [&](const Name& run) { return run.project != scope_.project; });
    return runs;
  }

  // Returns the run's policies as they will be once the request is carried out.
  Policies PoliciesOf(Transaction& tx, const Name& run) const {
    const auto find = [&](PolicyOwner owner, const Name& scope) -> std::optional<Policy> {
      if (scope.run == scope_.run && request_.dry_run()) {
        if (request_.remove_policy()) return std::nullopt;
        if (request_.has_policy() && owner == PolicyOwner::kOperator)
          return PolicyOf(request_.policy());
      }
      return FindPolicy(tx, owner, scope);
    };
    return Policies::Of(find, run);
  }

  // If the scope is a project, returns no verdicts for a run that has its own policy.
  std::vector<Verdict> Judge(Transaction& tx, const Name& run) const {
    const Policies policies = PoliciesOf(tx, run);
    const bool has_own = !policies.inherited && (policies.operators || policies.jobs);
    if (scope_.run.empty() && has_own) return {};
    return JudgeRun(store_, tx, run, policies);
  }

  std::vector<Verdict> JudgeAndEnforce(Transaction& tx, const Name& run) {
    std::vector<Verdict> verdicts = Judge(tx, run);
    EnforceVerdicts(store_, tx, verdicts, RetentionTrigger::kOrder, key_);
    return verdicts;
  }

  Store& store_;
  const v1::RetainRequest& request_;
  const Name scope_;
  const std::string key_ = RequestKeyFor(request_.key());
  std::vector<Verdict> verdicts_;
  v1::Removals removed_;
};

}  // namespace

Status Retain(Store& store, const v1::RetainRequest& request, Reply<v1::RetainResponse> reply) {
  TK_ASSIGN_OR_RETURN(const Name scope, ParseScope(request.scope()));
  TK_RETURN_IF_ERROR(ParsePolicy(request.policy()).status());
  TK_RETURN_IF_ERROR(CheckRequestKey(request.key()));
  Pager pager(reply);
  Retainer retainer(store, request, scope);
  TK_RETURN_IF_ERROR(retainer.Run(pager.page()));

  for (const Verdict& verdict : retainer.verdicts()) {
    v1::RetainResponse::Decision& message = *pager.page().add_decisions();
    message.set_name(verdict.row.name());
    message.set_id(verdict.row.id);
    message.set_kept_because(verdict.kept_because);
    TK_RETURN_IF_ERROR(pager.Added(message));
  }
  TK_RETURN_IF_ERROR(AddRemovals(retainer.removed(), pager));
  return pager.Send();
}

}  // namespace tensorkeep::server
