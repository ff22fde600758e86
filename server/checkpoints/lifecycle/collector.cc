// Two invariants fix the order of the steps. The catalog has a row for every object that it made,
// so a crash leaks nothing; and no commit record outlives its data, so the store alone never
// describes a checkpoint that is not whole.
//
//   1. Removing a checkpoint for good marks its commit record dead.
//   2. The journal learns of that, which shows that the catalog is current and owns the store.
//      Then dead objects are deleted, durably, and only then their rows.
//   3. Once its record's row is gone and nobody reads it, the checkpoint drops its references, in
//      batches. Objects left with none are marked dead, in the same transaction.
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

// The most objects that one transaction deals with, so that none holds its locks for long.
constexpr size_t kBatch = 1000;

void ForgetDeleted(const Store& store, Transaction& tx, std::span<const ObjectRow> deleted) {
  const bool writes_can_be_late = store.settings().shared || store.objects().is_remote();
  std::vector<std::pair<const ObjectRow*, Transaction::Later<Hash>>> removals;
  for (const ObjectRow& object : deleted) {
    if (writes_can_be_late && object.bytes == 0 && object.tombstoned_ms == 0) {
      Tombstone(tx, object.id);
    } else {
      removals.emplace_back(&object, RemoveObject(tx, object.id));
    }
  }
  std::map<std::string, int64_t> freed_bytes;
  for (auto& [object, removed] : removals) {
    if (removed.First() && object->bytes > 0)
      freed_bytes[object->project] += static_cast<int64_t>(object->bytes);
  }
  for (const auto& [project, bytes] : freed_bytes) {
    AddStoredBytes(tx, project, -bytes);
    NoteUsage(tx, project);
  }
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

bool IsReleasable(Transaction& tx, const CheckpointRow& row) {
  return row.state == CheckpointState::kEnded && !IsBeingRead(tx, row.id) &&
         !HasDeadObject(tx, row.id, kCommitKind);
}

std::vector<CheckpointRow> ListReleasable(Transaction& tx) {
  std::vector<CheckpointRow> ended = ListInState(tx, CheckpointState::kEnded);
  std::erase_if(ended, [&](const CheckpointRow& row) { return !IsReleasable(tx, row); });
  return ended;
}

// Drops a batch of the rows' references. Returns how many rows, from the first on, are dealt with.
size_t ReleaseSome(Transaction& tx, std::span<const CheckpointRow> rows) {
  size_t done = 0;
  for (uint64_t objects = 0; done < rows.size() && objects < kBatch; ++done) {
    std::optional<CheckpointRow> row = FindCheckpoint(tx, rows[done].id);
    if (!row || !IsReleasable(tx, *row)) continue;
    if (!DropReferences(tx, row->id, kBatch)) break;
    row->state = CheckpointState::kReleased;
    UpdateCheckpoint(tx, *row, &CheckpointRow::state);
    // A manifest and a commit record come with the segments.
    objects += row->segment_count + 2;
  }
  return done;
}

}  // namespace

bool CanCollect(Transaction& tx) {
  return (HasObject(tx, ObjectState::kDead) && !IsJobLeaseHeld(tx, kBackupJob)) ||
         !ListReleasable(tx).empty();
}

Status Collect(Store& store) {
  const auto lock = store.LockCollection();
  Status deleted = DeleteDeadObjects(store);
  TK_ASSIGN_OR_RETURN(const std::vector<CheckpointRow> releasable,
                      store.catalog().Read(ListReleasable));
  if (releasable.empty()) return deleted;

  for (std::span<const CheckpointRow> rest = releasable; !rest.empty();) {
    TK_ASSIGN_OR_RETURN(const size_t done, store.catalog().Write([&](Transaction& tx) {
      return ReleaseSome(tx, rest);
    }));
    rest = rest.subspan(done);
  }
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
