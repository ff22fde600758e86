#include "server/checkpoints/upkeep.h"

#include "server/catalog/lease_table.h"
#include "server/catalog/object_tables.h"
#include "server/catalog/project_tables.h"
#include "server/checkpoints/collection.h"
#include "server/checkpoints/retention.h"
#include "server/checkpoints/rows.h"

namespace tensorkeep::server {

Status Recover(Store& store) {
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
  // A policy looks at its whole run, and the time of a save must not grow with that.
  constexpr uint64_t kLongRun = 250;
  const auto is_long = [&](Transaction& tx) { return HasMoreThan(tx, run, kLongRun); };
  if (!store.catalog.Read(is_long).value_or(true)) ApplyPolicy(store, run).IgnoreError();
  Collect(store).IgnoreError();
}

}  // namespace tensorkeep::server
