#include "server/checkpoints/upkeep.h"

#include "server/catalog/lease_table.h"
#include "server/catalog/object_tables.h"
#include "server/catalog/project_tables.h"
#include "server/checkpoints/collection.h"
#include "server/checkpoints/retention.h"
#include "server/checkpoints/rows.h"
#include "server/segments/format.h"

namespace tensorkeep::server {

namespace {

// Such a catalog would tell a job that its run is new, and could collect what the checkpoints that
// it lacks still need.
Status CheckCatalogIsCurrent(Store& store) {
  TK_ASSIGN_OR_RETURN(const std::vector<std::string> names, store.objects.List());
  return store.catalog.Read([&](Transaction& tx) {
    for (const std::string& name : names) {
      const std::optional<Hash> id = Hash::FromHex(name.substr(0, name.find('.')));
      if (!id || name != ObjectName(*id, kCommitKind) || FindObject(tx, *id)) continue;
      return Error(StatusCode::kFailedPrecondition,
                   "the catalog does not know the checkpoint of {}, so it is new, out of date or "
                   "another store's; put the right one back",
                   name);
    }
    return OkStatus();
  });
}

}  // namespace

Status Recover(Store& store) {
  TK_RETURN_IF_ERROR(CheckCatalogIsCurrent(store));
  TK_RETURN_IF_ERROR(store.catalog.Write([&](Transaction& tx) {
    AbandonAllAttempts(tx);
    ExtendAllLeases(tx, store.NewLeaseEnd(tx));
    for (CheckpointRow upload : ListInState(tx, CheckpointState::kUploading)) {
      upload.lease_until_ms = store.NewLeaseEnd(tx);
      UpdateCheckpoint(tx, upload);
    }
  }));
  // What cannot be deleted must not keep the rest from being served.
  Collect(store).IgnoreError();
  return OkStatus();
}

Status ExpireLeases(Store& store) {
  constexpr std::chrono::milliseconds kRememberEnded = std::chrono::days(1);
  TK_RETURN_IF_ERROR(store.catalog.Write([&](Transaction& tx) {
    RemoveExpiredLeases(tx);
    for (const CheckpointRow& upload : ListInState(tx, CheckpointState::kUploading)) {
      if (upload.lease_until_ms <= tx.now_ms())
        EndCheckpoint(tx, upload, "aborted when its lease ran out");
    }
    ForgetReleasedBefore(tx, tx.now_ms() - kRememberEnded.count());
  }));
  return Collect(store);
}

Status ApplyAllPolicies(Store& store) {
  TK_ASSIGN_OR_RETURN(const std::vector<Name> runs, store.catalog.Read([](Transaction& tx) {
    return HasAnyPolicy(tx) ? ListRuns(tx) : std::vector<Name>();
  }));
  for (const Name& run : runs) TK_RETURN_IF_ERROR(ApplyPolicy(store, run));
  return Collect(store);
}

void TidyRun(Store& store, const Name& run) {
  ApplyPolicy(store, run).IgnoreError();
  Collect(store).IgnoreError();
}

}  // namespace tensorkeep::server
