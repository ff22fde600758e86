#include "server/checkpoints/lifecycle/upkeep.h"

#include "core/format/objects.h"
#include "server/catalog/tables/history.h"
#include "server/catalog/tables/leases.h"
#include "server/catalog/tables/objects.h"
#include "server/catalog/tables/watchers.h"
#include "server/checkpoints/lifecycle/collector.h"
#include "server/checkpoints/lifecycle/health.h"
#include "server/checkpoints/lifecycle/removal.h"
#include "server/checkpoints/lifecycle/retention.h"
#include "server/checkpoints/lifecycle/watching.h"
#include "server/checkpoints/state/job_lease.h"

namespace tensorkeep::server {

namespace {

std::vector<CheckpointRow> ListExpiredUploads(Transaction& tx) {
  std::vector<CheckpointRow> uploads = ListInState(tx, CheckpointState::kUploading);
  std::erase_if(uploads, [&](const CheckpointRow& row) {
    return row.lease_until_ms > tx.now_ms() || HasOpenCommit(tx, row);
  });
  return uploads;
}

}  // namespace

Status Recover(Store& store) {
  TK_ASSIGN_OR_RETURN(const std::vector<std::string> unassessed,
                      store.catalog().Read(ListUnassessed));
  // After an error, the unchecked checkpoints count as healthy until a later start checks them.
  AssessNewInf(store, unassessed, "").IgnoreError();
  if (store.settings().shared) return OkStatus();
  TK_RETURN_IF_ERROR(store.catalog().Write([&](Transaction& tx) {
    AbandonAllAttempts(tx, /*spared_kind=*/kCommitKind);
    ExtendAllLeases(tx, store.NewLeaseEnd(tx));
    for (CheckpointRow upload : ListInState(tx, CheckpointState::kUploading)) {
      store.RenewUpload(tx, upload);
    }
  }));
  // A failure to delete garbage must not keep the server from starting.
  Collect(store).IgnoreError();
  return OkStatus();
}

Status WatchClock(Store& store) {
  return store.catalog().Read([&](Transaction& tx) { store.WatchedSinceMs(tx); });
}

Status ExpireLeases(Store& store) {
  store.cache().DropIdle();
  TK_ASSIGN_OR_RETURN(const bool due, store.catalog().Read([](Transaction& tx) {
    return HasExpiredLease(tx) || !ListExpiredUploads(tx).empty();
  }));
  if (due) {
    TK_RETURN_IF_ERROR(store.catalog().Write([&](Transaction& tx) {
      const std::vector<WatcherRow> watchers = ListWatchers(tx);
      RemoveExpiredLeases(tx);
      for (const WatcherRow& watcher : watchers) {
        if (watcher.until_ms <= tx.now_ms())
          ReleaseWatched(store, tx, {watcher.project, watcher.run});
      }
      for (const CheckpointRow& upload : ListExpiredUploads(tx))
        AbortUpload(store, tx, upload, "aborted when its lease ran out");
    }));
  }
  return CollectUnderLease(store);
}

Status CollectUnderLease(Store& store) {
  TK_ASSIGN_OR_RETURN(const bool due, store.catalog().Read(CanCollect));
  if (!due) return OkStatus();
  TK_ASSIGN_OR_RETURN(const std::unique_ptr<JobLease> lease, JobLease::Take(store, "collection"));
  return lease ? Collect(store) : OkStatus();
}

Status ApplyAllPolicies(Store& store) {
  constexpr std::chrono::milliseconds kRememberEnded = std::chrono::days(1);
  TK_RETURN_IF_ERROR(store.catalog().Write([&](Transaction& tx) {
    ForgetReleasedBefore(tx, tx.now_ms() - kRememberEnded.count());
    ForgetRollbacksBefore(tx, tx.now_ms() - kRememberEnded.count());
    ForgetEmptyRuns(tx);
    ExpireTombstonesBefore(tx, tx.now_ms() - kRememberEnded.count());
  }));
  TK_ASSIGN_OR_RETURN(const std::vector<Name> runs, store.catalog().Read([](Transaction& tx) {
    return HasAnyPolicy(tx) ? ListRuns(tx, CheckpointState::kCommitted) : std::vector<Name>();
  }));
  for (const Name& run : runs) TK_RETURN_IF_ERROR(SweepRun(store, run));
  return Collect(store);
}

}  // namespace tensorkeep::server
