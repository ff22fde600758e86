// The manifest and every segment are durable before a commit starts. Then:
//
//   1. A read finds that no segment is missing. One transaction then inserts the commit record's
//      row, and another read lists the segments. So no lock is held while they are counted or read.
//   2. The record is written and synced.
//   3. One transaction charges the segments, publishes the checkpoint, removes what it replaces or
//      pushes out, and returns the unused reservation. The collector frees those bytes in the
//      background.
//   4. The journal learns of that.
//
// A crash before step 3 leaves the upload open, and the commit can be retried: by its client or,
// once its record is complete, by a server.
#include "server/checkpoints/save/commit.h"

#include "core/format/commit_record.h"
#include "server/catalog/tables/history.h"
#include "server/checkpoints/lifecycle/policies.h"
#include "server/checkpoints/lifecycle/removal.h"
#include "server/checkpoints/lifecycle/removal_report.h"
#include "server/checkpoints/save/attempt.h"
#include "server/checkpoints/save/place.h"
#include "server/checkpoints/save/publish.h"
#include "server/checkpoints/save/uploads.h"
#include "server/checkpoints/state/describe.h"
#include "server/checkpoints/state/lookups.h"
#include "server/checkpoints/stored/new_inf.h"
#include "server/checkpoints/stored/stored_checkpoint.h"
#include "server/segments/object_io.h"

namespace tensorkeep::server {
namespace {

struct PreparedCommit {
  // The upload's row, with its counts of NaN and Inf and its remainder filled in.
  CheckpointRow upload;
  std::vector<SegmentRow> segments;
  uint64_t pending_bytes = 0;
  int64_t now_ms = 0;
  Hash expected_head;
  // The checkpoint to compare with for new Inf. Set only if the upload holds Inf.
  std::optional<CheckpointRow> last_healthy;
};

Hash HeadOf(Transaction& tx, const Name& run) {
  return Hash::FromHex(FindHead(tx, run).value_or(HeadRow()).head).value_or(Hash());
}

// An earlier commit of the same upload, which a server is now finishing.
struct InterruptedCommit {
  Hash expected_head;
};

Status CheckIsComplete(const CheckpointRow& upload, uint64_t segment_count) {
  if (segment_count >= upload.segment_count) return OkStatus();
  return Error(
      StatusCode::kFailedPrecondition,
      "{} still lacks {} of its {} segments; each writer must write its own before the commit",
      upload.name(), upload.segment_count - segment_count, upload.segment_count);
}

StatusOr<PreparedCommit> StartCommit(Transaction& tx, Attempt& attempt, const std::string& id,
                                     const SegmentTotals& totals,
                                     const std::optional<InterruptedCommit>& interrupted) {
  TK_ASSIGN_OR_RETURN(CheckpointRow upload, RequireUpload(tx, id, /*or_committed=*/true));
  if (upload.committed_ms) return PreparedCommit{upload};
  const v1::Job terms = JobTermsOf(tx, id);
  if (!interrupted) TK_RETURN_IF_ERROR(CheckNoConflict(tx, upload, terms));
  TK_RETURN_IF_ERROR(CheckIsComplete(upload, totals.count));
  attempt.Start(tx, upload);
  PreparedCommit prepared = {
      .upload = upload,
      .now_ms = tx.now_ms(),
      .expected_head = interrupted ? interrupted->expected_head : HeadOf(tx, RunOf(upload))};
  if (totals.inf_count == 0) return prepared;
  prepared.last_healthy = tx.Rehearse([&] {
    TakeBranch(tx, upload, terms);
    return FindLastHealthyIfSound(tx, RunOf(upload), upload.sequence);
  });
  return prepared;
}

StatusOr<PreparedCommit> PrepareCommit(Store& store, Attempt& attempt, const std::string& id,
                                       const std::optional<InterruptedCommit>& interrupted) {
  Catalog& catalog = store.catalog();
  TK_ASSIGN_OR_RETURN(const SegmentTotals totals,
                      catalog.Read([&](Transaction& tx) { return TotalsOfSegments(tx, id); }));
  TK_ASSIGN_OR_RETURN(PreparedCommit prepared, catalog.Write([&](Transaction& tx) {
    return StartCommit(tx, attempt, id, totals, interrupted);
  }));
  if (prepared.upload.committed_ms) return prepared;

  // Listing comes after the record's row, so a failover that keeps that row has kept these too.
  TK_RETURN_IF_ERROR(catalog.Read([&](Transaction& tx) -> Status {
    TK_ASSIGN_OR_RETURN(prepared.upload, RequireUpload(tx, id, /*or_committed=*/true));
    if (prepared.upload.committed_ms) return OkStatus();
    prepared.segments = ListSegments(tx, id);
    return CheckIsComplete(prepared.upload, prepared.segments.size());
  }));
  for (const SegmentRow& segment : prepared.segments) {
    prepared.upload.nan_count += segment.nan_count;
    prepared.upload.inf_count += segment.inf_count;
    prepared.pending_bytes += segment.pending_bytes;
  }
  return prepared;
}

CommitRecord RecordOf(const PreparedCommit& prepared, const Layout& layout) {
  const CheckpointRow& upload = prepared.upload;
  CommitRecord record{
      .checkpoint = Hash::FromHex(upload.id).value_or(Hash()),
      .project = upload.project,
      .run = upload.run,
      .step = upload.step,
      .sequence = upload.sequence,
      .committed_ms = prepared.now_ms,
      .manifest_object = upload.manifest_object.value_or(Hash()),
      .manifest_size = upload.manifest_size,
      .manifest_checksum = upload.manifest_checksum,
      .expected_head = prepared.expected_head,
  };
  Hash terms;
  for (const SegmentRow& segment : prepared.segments) {
    record.segments.push_back(LocationOf(segment));
    terms += segment.digest_terms;
  }
  record.digest = layout.digest.Finish(terms);
  return record;
}

// Writes the commit's results to the row, and charges the segments and the commit record to it.
Status RecordCommitInRow(Transaction& tx, Attempt& attempt, const PreparedCommit& prepared,
                         const CommitRecord& record, CheckpointRow& row) {
  // A catalog that catches up with the store charges the segments itself.
  if (row.stored_bytes != prepared.upload.stored_bytes)
    return Error(StatusCode::kUnavailable, "{} changed during its commit; try again", row.name());
  TK_RETURN_IF_ERROR(attempt.Record(tx, row, CommitRecord::EncodedSize(row.segment_count)));
  TK_RETURN_IF_ERROR(Charge(tx, row, prepared.pending_bytes));
  AbandonAttemptsOf(tx, row.id);
  row.commit_object = attempt.id();
  row.committed_ms = record.committed_ms;
  row.checked_ms = record.committed_ms;
  row.reserved_bytes = 0;
  row.digest = record.digest;
  row.remainder = prepared.upload.remainder;
  row.nan_count = prepared.upload.nan_count;
  row.inf_count = prepared.upload.inf_count;
  row.new_inf_in = prepared.upload.new_inf_in;
  using Row = CheckpointRow;
  UpdateCheckpoint(tx, row, &Row::commit_object, &Row::committed_ms, &Row::checked_ms,
                   &Row::reserved_bytes, &Row::digest, &Row::remainder, &Row::nan_count,
                   &Row::inf_count, &Row::new_inf_in);
  return OkStatus();
}

// Builds the response from the catalog, so that a retry gets the same answer as the first call.
Status AnswerCommit(Store& store, Transaction& tx, const std::string& id,
                    v1::CommitResponse& response) {
  TK_ASSIGN_OR_RETURN(const CheckpointRow row, RequireUpload(tx, id, /*or_committed=*/true));
  if (row.unpublished) {
    return Error(
        StatusCode::kAborted,
        "the commit of {} was cut off, and its run then changed; it went to the trash as {}",
        row.name(), NameById(row.name(), row.id));
  }
  *response.mutable_checkpoint() = DescribeCheckpoint(tx, row);
  TK_ASSIGN_OR_RETURN(const v1::Removals removed, ConcludeRemovals(store, tx, RunOf(row), id));
  *response.mutable_removed() = TruncateRemovals(removed);
  if (row.job.empty()) return OkStatus();
  if (const Policies policies = Policies::Of(tx, RunOf(row)); policies.OperatorOverrulesJob())
    *response.mutable_overruling_policy() = ToMessage(*policies.operators);
  return OkStatus();
}

// Publishes an interrupted commit if it can. No client is waiting to hear a refusal, so a
// checkpoint that may not be published goes to the trash.
Status PublishOrSetAside(Store& store, Transaction& tx, CheckpointRow row,
                         const Hash& expected_head) {
  const auto publish = [&] {
    v1::CommitResponse unheard;
    return Publish(store, tx, row, unheard);
  };
  if (!row.damaged() && HeadOf(tx, RunOf(row)) == expected_head && tx.Rehearse(publish).ok())
    return publish();
  row.superseded = true;
  row.unpublished = true;
  UpdateCheckpoint(tx, row, &CheckpointRow::superseded, &CheckpointRow::unpublished);
  RemoveJobTerms(tx, row.id);
  Remove(store, tx, row, Cause::kUnpublished, row.id);
  return OkStatus();
}

StatusOr<v1::CommitResponse> CommitUpload(Store& store, const std::string& id,
                                          const std::optional<InterruptedCommit>& interrupted) {
  Attempt attempt(store, kCommitKind);
  TK_ASSIGN_OR_RETURN(PreparedCommit prepared, PrepareCommit(store, attempt, id, interrupted));
  CheckpointRow& upload = prepared.upload;
  CommitRecord record{};
  if (!upload.committed_ms) {
    TK_ASSIGN_OR_RETURN(const auto layout, LayoutOfUpload(store, upload));
    TK_ASSIGN_OR_RETURN(upload.new_inf_in,
                        FindNewInf(store, upload, prepared.segments, prepared.last_healthy));
    upload.remainder = RemainderOf(*layout, prepared.segments);
    record = RecordOf(prepared, *layout);
    TK_RETURN_IF_ERROR(WriteObject(store.objects(), attempt.name(), record.Encode()));
  }

  v1::CommitResponse response;
  Revision revision;
  TK_RETURN_IF_ERROR(attempt.Conclude([&](Transaction& tx) -> Status {
    TK_ASSIGN_OR_RETURN(CheckpointRow row, RequireUpload(tx, id, /*or_committed=*/true));
    if (!row.committed_ms) {
      TK_RETURN_IF_ERROR(RecordCommitInRow(tx, attempt, prepared, record, row));
      TK_RETURN_IF_ERROR(interrupted ? PublishOrSetAside(store, tx, row, interrupted->expected_head)
                                     : Publish(store, tx, row, response));
    }
    if (!interrupted) TK_RETURN_IF_ERROR(AnswerCommit(store, tx, id, response));
    revision = Journal::RevisionOf(tx);
    return OkStatus();
  }));
  // Drop the cached layout, so that the first reader checks the stored manifest.
  store.layouts().Forget(id);
  TK_RETURN_IF_ERROR(store.journal().Acknowledge(revision));
  return response;
}

}  // namespace

StatusOr<v1::CommitResponse> Commit(Store& store, const v1::CommitRequest& request) {
  return CommitUpload(store, request.upload_id(), std::nullopt);
}

Status FinishCommit(Store& store, const CommitRecord& record) {
  // The record is written anew, since it may never have been synced.
  return CommitUpload(store, record.checkpoint.Hex(),
                      InterruptedCommit{record.expected_head.value_or(Hash())})
      .status();
}

}  // namespace tensorkeep::server
