#include "server/checkpoints/manage/rollback.h"

#include "server/catalog/tables/history.h"
#include "server/checkpoints/lifecycle/branches.h"
#include "server/checkpoints/lifecycle/removal.h"
#include "server/checkpoints/lifecycle/removal_report.h"
#include "server/checkpoints/lifecycle/retention.h"
#include "server/checkpoints/state/describe.h"
#include "server/checkpoints/state/label_checks.h"
#include "server/checkpoints/state/lookups.h"

namespace tensorkeep::server {
namespace {

// Aborts the uploads whose commits would undo the rollback, and returns how many there are. A
// conditional upload is left to fail at its commit, which tells its job who stopped it.
uint64_t StopLaterUploads(Store& store, Transaction& tx, const CheckpointRow& target) {
  uint64_t count = 0;
  for (const CheckpointRow& upload : ListRun(tx, RunOf(target), CheckpointState::kUploading)) {
    if (upload.sequence < target.sequence) continue;
    if (!JobTermsOf(tx, upload.id).conditional())
      AbortUpload(store, tx, upload, "aborted by a rollback to " + target.name());
    ++count;
  }
  return count;
}

StatusOr<RollbackRow> RollBack(Store& store, Transaction& tx, const Name& name,
                               const v1::RollbackRequest& request, const std::string& head) {
  TK_ASSIGN_OR_RETURN(const CheckpointRow target, RequireNamed(tx, name));
  RollbackRow outcome = {.head = head, .target = target.id, .made_ms = tx.now_ms()};
  if (const auto latest = ResolveName(tx, RunOf(target))) outcome.former_latest = latest->id;
  outcome.superseded_count = GoBackTo(tx, target, LastSequence(tx, name));
  outcome.aborted_count = StopLaterUploads(store, tx, target);
  InsertRollback(tx, outcome);
  const std::string who = DescribeWriter(request.origin().user(), request.origin().host());
  PutHead(tx, name,
          {.head = head,
           .job = request.job_id(),
           .is_rollback = true,
           .description = fmt::format("{} rolled it back to {}", who, target.name())});
  ApplyRetention(store, tx, name, RetentionTrigger::kOrder, head);
  return outcome;
}

}  // namespace

StatusOr<v1::RollbackResponse> Rollback(Store& store, const v1::RollbackRequest& request) {
  TK_ASSIGN_OR_RETURN(const Name name, ParseName(request.name()));
  if (name.version == Name::Version::kNone) {
    return Invalid("name the checkpoint to go back to, such as {}@healthy", name.RunName());
  }
  TK_RETURN_IF_ERROR(CheckOrigin(request.origin()));
  TK_RETURN_IF_ERROR(CheckJobId(request.job_id()));
  TK_RETURN_IF_ERROR(CheckRequestKey(request.key()));
  const std::string head =
      HashOf(AsBytes(name.ToString() + " " + RequestKeyFor(request.key()))).Hex();
  return store.journal().Write([&](Transaction& tx) -> StatusOr<v1::RollbackResponse> {
    // A retry must not supersede what has been committed since the first call.
    std::optional<RollbackRow> outcome = FindRollback(tx, head);
    if (!outcome) {
      TK_ASSIGN_OR_RETURN(outcome, RollBack(store, tx, name, request, head));
    }
    const std::optional<CheckpointRow> target = FindCheckpoint(tx, outcome->target);
    if (!target) return NoSuchCheckpoint(outcome->target);
    v1::RollbackResponse response;
    *response.mutable_checkpoint() = DescribeCheckpoint(tx, *target);
    response.set_superseded_count(outcome->superseded_count);
    response.set_aborted_count(outcome->aborted_count);
    response.set_former_latest_id(outcome->former_latest);
    response.set_head(head);
    TK_ASSIGN_OR_RETURN(const v1::Removals removed, ConcludeRemovals(store, tx, name, head));
    *response.mutable_removed() = TruncateRemovals(removed);
    return response;
  });
}

}  // namespace tensorkeep::server
