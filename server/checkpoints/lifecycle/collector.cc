// Two invariants fix the order of the steps. The catalog has a row for every object that it made,
// so a crash leaks nothing; and no commit record outlives its data, so the store alone never
// describes a checkpoint that is not whole.
//
//   1. Removing a checkpoint for good marks its commit record dead.
//   2. The journal learns of that, which shows that the catalog is current and owns the store.
//      Then dead objects are deleted, durably, and only then their rows.
//   3. Once its record's row is gone and nobody reads it, the checkpoint drops its references.
//      Objects left with none are marked dead, in the same transaction.
//   4. Step 2 again.
//
// Nothing else deletes objects, so an object that the catalog does not know stays. Every step is
// idempotent, so servers need not wait for each other.
//
// An object that was abandoned while it was being written may appear after step 2, if another
// server was writing it or a remote store was slow. So its row stays as a tombstone, and a day
// later the object is deleted again.
#include "server/checkpoints/lifecycle/collector.h"

#include <set>

#include "core/format/objects.h"
#include "server/catalog/tables/job_leases.h"
#include "server/catalog/tables/leases.h"
#include "server/catalog/tables/objects.h"
#include "server/catalog/tables/projects.h"
#include "server/checkpoints/state/job_lease.h"

namespace tensorkeep::server {
namespace {

void ForgetDeleted(const Store& store, Transaction& tx, std::span<const ObjectRow> deleted) {
  const bool writes_can_be_late = store.settings().shared || store.objects().is_remote();
  std::set<std::string> projects;
  for (const ObjectRow& object : deleted) {
    if (writes_can_be_late && object.bytes == 0 && object.tombstoned_ms == 0) {
      Tombstone(tx, object.id);
      continue;
    }
    if (!RemoveObject(tx, object.id) || object.bytes == 0) continue;
    AddStoredBytes(tx, object.project, -static_cast<int64_t>(object.bytes));
    projects.insert(object.project);
  }
  for (const std::string& project : projects) NoteUsage(tx, project);
}

// An object that cannot be deleted keeps its row, and does not hold up the others.
Status DeleteBatch(Store& store, std::span<const ObjectRow> batch) {
  std::vector<std::string> names;
  for (const ObjectRow& object : batch) names.push_back(ObjectName(object.id, object.kind));
  Status deleted = store.objects().Delete(names);
  if (deleted.ok())
    return store.catalog().Write([&](Transaction& tx) { ForgetDeleted(store, tx, batch); });
  if (batch.size() == 1 || absl::IsUnavailable(deleted)) return deleted;
  Status first_half = DeleteBatch(store, batch.first(batch.size() / 2));
  first_half.Update(DeleteBatch(store, batch.subspan(batch.size() / 2)));
  return first_half;
}

Status DeleteDeadObjects(Store& store) {
  constexpr size_t kBatch = 1000;
  Revision decided;
  TK_ASSIGN_OR_RETURN(std::vector<ObjectRow> dead, store.catalog().Read([&](Transaction& tx) {
    decided = LatestRevision(tx);
    return IsJobLeaseHeld(tx, kBackupJob) ? std::vector<ObjectRow>()
                                          : ListObjects(tx, ObjectState::kDead);
  }));
  std::erase_if(dead, [&](const ObjectRow& object) { return store.pins().IsHeld(object.id); });
  Status first_error;
  for (size_t done = 0; done < dead.size() && !absl::IsUnavailable(first_error); done += kBatch) {
    // If there is no space for the journal record, the ownership checks have still passed. Go on,
    // since only deletion can free space.
    const Status recorded = store.journal().MakeDurable(decided);
    if (!absl::IsResourceExhausted(recorded)) TK_RETURN_IF_ERROR(recorded);
    first_error.Update(
        DeleteBatch(store, std::span(dead).subspan(done, std::min(kBatch, dead.size() - done))));
  }
  return first_error;
}

std::vector<CheckpointRow> ListReleasable(Transaction& tx) {
  std::vector<CheckpointRow> ended = ListInState(tx, CheckpointState::kEnded);
  std::erase_if(ended, [&](const CheckpointRow& row) {
    return IsBeingRead(tx, row.id) || HasDeadObject(tx, row.id, kCommitKind);
  });
  return ended;
}

}  // namespace

bool CanCollect(Transaction& tx) {
  return (HasObject(tx, ObjectState::kDead) && !IsJobLeaseHeld(tx, kBackupJob)) ||
         !ListReleasable(tx).empty();
}

Status Collect(Store& store) {
  const auto lock = store.LockCollection();
  Status deleted = DeleteDeadObjects(store);
  TK_ASSIGN_OR_RETURN(std::vector<CheckpointRow> releasable, store.catalog().Read(ListReleasable));
  if (releasable.empty()) return deleted;

  TK_RETURN_IF_ERROR(store.catalog().Write([&](Transaction& tx) {
    releasable = ListReleasable(tx);
    for (CheckpointRow row : releasable) {
      DropReferences(tx, row.id);
      row.state = CheckpointState::kReleased;
      UpdateCheckpoint(tx, row, &CheckpointRow::state);
    }
  }));
  for (const CheckpointRow& row : releasable) store.layouts().Forget(row.id);
  return DeleteDeadObjects(store);
}

Status CollectFor(Store& store, std::span<const std::string> ids) {
  Status collected = Collect(store);
  if (collected.ok()) return collected;
  TK_ASSIGN_OR_RETURN(const bool remains, store.catalog().Read([&](Transaction& tx) {
    return std::ranges::any_of(ids, [&](const std::string& id) {
      const bool is_unreleased =
          FindCheckpoint(tx, id).value_or(CheckpointRow()).state == CheckpointState::kEnded &&
          !IsBeingRead(tx, id);
      return is_unreleased || !ListObjectsOf(tx, id, ObjectState::kDead).empty();
    });
  }));
  return remains ? collected : OkStatus();
}

}  // namespace tensorkeep::server
