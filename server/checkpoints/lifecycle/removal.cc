#include "server/checkpoints/lifecycle/removal.h"

#include <algorithm>

#include "core/format/objects.h"
#include "server/catalog/tables/history.h"
#include "server/catalog/tables/labels.h"
#include "server/catalog/tables/locks.h"
#include "server/catalog/tables/objects.h"
#include "server/catalog/tables/past.h"
#include "server/catalog/tables/projects.h"
#include "server/catalog/tables/trash.h"
#include "server/checkpoints/lifecycle/trash_clock.h"

namespace tensorkeep::server {
namespace {

using Fate = v1::Removal::Fate;

std::string_view ReasonFor(Cause cause) {
  switch (cause) {
    case Cause::kDeleted:
    case Cause::kPurged:
      break;
    case Cause::kOverwritten:
      return "overwritten";
    case Cause::kStepReused:
      return "overwritten after a rollback";
    case Cause::kUnpublished:
      return "never published, since its commit was cut off and its run then changed";
    case Cause::kRetention:
    case Cause::kPushedOut:
      return "deleted by its retention policy";
    case Cause::kRotated:
      return "deleted by its trainer";
  }
  return "deleted";
}

Fate FateOf(const Store& store, const CheckpointRow& row, Cause cause) {
  const bool routine = cause == Cause::kPushedOut || cause == Cause::kRotated;
  if (routine && !row.undeleted) return v1::Removal::FATE_TURNOVER;
  if (cause == Cause::kPurged || store.settings().trash_for.count() == 0)
    return v1::Removal::FATE_PURGED;
  return v1::Removal::FATE_IN_TRASH;
}

// Writes the fields that say how, why and when a checkpoint was removed.
void WriteRemoval(Transaction& tx, const CheckpointRow& row) {
  using Row = CheckpointRow;
  UpdateCheckpoint(tx, row, &Row::state, &Row::fate, &Row::end_reason, &Row::request_key,
                   &Row::ended_ms, &Row::moved_us, &Row::overwritten_as, &Row::unwanted,
                   &Row::reserved_bytes);
}

void KeepMetrics(Transaction& tx, const CheckpointRow& row) {
  v1::PastEntry past;
  *past.mutable_metrics() = MetricMessagesOf(tx, row.id);
  if (past.metrics().empty() || row.unpublished) return;
  past.set_project(row.project);
  past.set_run(row.run);
  past.set_step(row.step);
  past.set_sequence(row.sequence);
  past.set_commit_number(row.commit_number);
  past.set_committed_unix_ms(row.committed_ms.value_or(0));
  InsertPast(tx, row.id, past);
}

// Removes a checkpoint or an upload for good. The collector frees its objects later.
void End(Store& store, Transaction& tx, CheckpointRow& row) {
  row.state = CheckpointState::kEnded;
  row.reserved_bytes = 0;
  row.ended_ms = tx.now_ms();
  row.moved_us.reset();
  row.overwritten_as.clear();
  WriteRemoval(tx, row);
  RemoveMetricsAndNotes(tx, row.id);
  AbandonAttemptsOf(tx, row.id);
  if (row.commit_object) MarkDead(tx, *row.commit_object);
  store.WakeCollector(tx);
}

}  // namespace

void Remove(Store& store, Transaction& tx, CheckpointRow row, Cause cause,
            const std::string& request_key) {
  for (const std::string& tag : TagsOf(tx, row.id)) RetireTag(tx, row.id, tag);
  row.end_reason = ReasonFor(cause);
  row.request_key = request_key;
  row.unwanted = false;
  row.fate = FateOf(store, row, cause);
  const bool to_trash = row.fate == v1::Removal::FATE_IN_TRASH;
  store.Audit(tx, fmt::format("removed {}, which was {}; its id is {}, and it is {}", row.name(),
                              row.end_reason, row.id, to_trash ? "in the trash" : "gone for good"));
  if (!to_trash) {
    if (cause != Cause::kPurged) KeepMetrics(tx, row);
    return End(store, tx, row);
  }

  // A name that one job overwrites again and again keeps one predecessor of that job's.
  if (cause == Cause::kDeleted || row.undeleted) row.overwritten_as.clear();
  if (!row.overwritten_as.empty()) {
    for (const CheckpointRow& earlier : ListTrashedPredecessors(tx, row))
      Purge(store, tx, earlier, v1::Removal::FATE_TURNOVER);
  }
  row.state = CheckpointState::kTrashed;
  row.ended_ms = tx.now_ms();
  row.moved_us = AdvanceTrashClock(store, tx);
  WriteRemoval(tx, row);
}

v1::Removal PreviewRemoval(const Store& store, Transaction& tx, const CheckpointRow& row,
                           Cause cause) {
  const bool in_trash = row.state == CheckpointState::kTrashed;
  v1::Removal removal;
  removal.set_name(row.name());
  removal.set_id(row.id);
  removal.set_reason(in_trash ? row.end_reason : std::string(ReasonFor(cause)));
  removal.set_fate(FateOf(store, row, cause));
  for (const std::string& tag : (in_trash ? FormerTagsOf : TagsOf)(tx, row.id))
    removal.add_tags(tag);
  return removal;
}

void Purge(Store& store, Transaction& tx, CheckpointRow row, Fate fate) {
  store.Audit(tx, fmt::format("purged {} from the trash{}; its id was {}", row.name(),
                              fate == v1::Removal::FATE_NO_ROOM ? ", to make room" : "", row.id));
  row.fate = fate;
  KeepMetrics(tx, row);
  End(store, tx, row);
}

bool HasOpenCommit(Transaction& tx, const CheckpointRow& upload) {
  return std::ranges::count(ListObjectsOf(tx, upload.id, ObjectState::kWriting), kCommitKind,
                            &ObjectRow::kind) > 0;
}

void AbortUpload(Store& store, Transaction& tx, CheckpointRow upload, std::string_view reason) {
  upload.end_reason = reason;
  RemoveJobTerms(tx, upload.id);
  // Its segments count as stored until the collector has deleted them.
  LockProjectOf(tx, upload.id, LockMode::kExclusive);
  AddStoredBytes(tx, upload.project,
                 static_cast<int64_t>(TotalsOfSegments(tx, upload.id).pending_bytes));
  End(store, tx, upload);
}

}  // namespace tensorkeep::server
