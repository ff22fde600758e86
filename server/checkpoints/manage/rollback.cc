#include "server/checkpoints/manage/rollback.h"

#include "server/catalog/history_tables.h"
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
// conditional one is left to its commit, which tells its job who stopped it.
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

}  // namespace

StatusOr<v1::RollbackResponse> Rollback(Store& store, const v1::RollbackRequest& request) {
  TK_ASSIGN_OR_RETURN(const Name name, ParseName(request.name()));
  if (name.version == Name::Version::kNone) {
    return Invalid("name the checkpoint to go back to, such as {}@healthy", name.RunName());
  }
  TK_RETURN_IF_ERROR(CheckOrigin(request.origin()));
  TK_RETURN_IF_ERROR(CheckJobId(request.job_id()));
  return store.catalog().Write([&](Transaction& tx) -> StatusOr<v1::RollbackResponse> {
    TK_ASSIGN_OR_RETURN(CheckpointRow target, RequireNamed(tx, name));
    v1::RollbackResponse response;
    if (const auto latest = ResolveName(tx, RunOf(target)))
      response.set_former_latest_id(latest->id);
    response.set_superseded_count(GoBackTo(tx, target, LastSequence(tx, name)));
    response.set_aborted_count(StopLaterUploads(store, tx, target));
    response.set_head(RandomHash().Hex());
    const std::string who = DescribeWriter(request.origin().user(), request.origin().host());
    PutHead(tx, name,
            {.head = response.head(),
             .job = request.job_id(),
             .is_rollback = true,
             .description = fmt::format("{} rolled it back to {}", who, target.name())});
    target.superseded = false;
    *response.mutable_checkpoint() = DescribeCheckpoint(tx, target);

    ApplyRetention(store, tx, name, Occasion::kOrder, response.head());
    TK_ASSIGN_OR_RETURN(const v1::Removals removed,
                        ConcludeRemovals(store, tx, name, response.head()));
    *response.mutable_removed() = Shortened(removed);
    return response;
  });
}

}  // namespace tensorkeep::server
