// The manifest and every segment are durable before a commit starts. Then:
//
//   1. One transaction checks that no segment is missing, and inserts the commit record's row.
//   2. The record is written and synced.
//   3. One transaction publishes the checkpoint, ends the one that it replaces, and returns the
//      unused reservation.
//
// A crash before 3 leaves the upload open, and the commit can be repeated.
#include "server/checkpoints/save/commit.h"

#include "server/catalog/label_tables.h"
#include "server/catalog/project_tables.h"
#include "server/checkpoints/lifecycle/upkeep.h"
#include "server/checkpoints/manage/listing.h"
#include "server/checkpoints/save/attempt.h"
#include "server/checkpoints/save/begin.h"
#include "server/checkpoints/save/uploads.h"
#include "server/checkpoints/state/lookups.h"
#include "server/checkpoints/stored/stored_checkpoint.h"
#include "server/segments/commit_record.h"
#include "server/segments/format.h"

namespace tensorkeep::server {
namespace {

struct Complete {
  CheckpointRow upload;
  std::vector<SegmentRow> segments;
  int64_t now_ms = 0;
};

StatusOr<Complete> StartCommit(Transaction& tx, Attempt& attempt, const std::string& id) {
  TK_ASSIGN_OR_RETURN(CheckpointRow upload, RequireUpload(tx, id, /*or_committed=*/true));
  if (upload.committed_ms) return Complete{upload};
  std::vector<SegmentRow> segments = ListSegments(tx, id);
  if (segments.size() < upload.segment_count) {
    return Error(StatusCode::kFailedPrecondition,
                 "{} still lacks {} of its {} segments; ListMissing names them", upload.name(),
                 upload.segment_count - segments.size(), upload.segment_count);
  }
  attempt.Start(tx, upload);
  UpdateCheckpoint(tx, upload);
  return Complete{upload, std::move(segments), tx.now_ms()};
}

CommitRecord RecordOf(const Complete& complete, const Layout& layout) {
  const CheckpointRow& upload = complete.upload;
  CommitRecord record{
      .checkpoint = Hash::FromHex(upload.id).value_or(Hash()),
      .project = upload.project,
      .run = upload.run,
      .step = upload.step,
      .sequence = upload.sequence,
      .committed_ms = complete.now_ms,
      .manifest_object = upload.manifest_object.value_or(Hash()),
      .manifest_size = upload.manifest_size,
      .manifest_checksum = upload.manifest_checksum,
  };
  Hash terms;
  for (const SegmentRow& segment : complete.segments) {
    record.segments.push_back(LocationOf(segment));
    terms += segment.digest_terms;
  }
  record.digest = layout.digest.Finish(terms);
  return record;
}

// Returns whether it ended another checkpoint.
StatusOr<bool> Publish(Transaction& tx, Attempt& attempt, const Complete& complete,
                       const CommitRecord& record) {
  TK_ASSIGN_OR_RETURN(CheckpointRow row,
                      RequireUpload(tx, complete.upload.id, /*or_committed=*/true));
  if (row.committed_ms) return false;
  TK_ASSIGN_OR_RETURN(const std::optional<CheckpointRow> replaced, FindReplaced(tx, row));
  if (replaced) {
    for (const std::string& tag : TagsOf(tx, replaced->id)) SetTag(tx, row, tag);
    EndCheckpoint(tx, *replaced, "overwritten");
  }
  if (!row.tag.empty()) SetTag(tx, row, row.tag);
  // A superseded checkpoint that loses its step, and has no tag, could never be named again.
  const std::optional<CheckpointRow> displaced =
      ResolveName(tx, {row.project, row.run, Name::Version::kStep, row.step});
  const bool nameless = displaced && TagsOf(tx, displaced->id).empty();
  if (nameless) EndCheckpoint(tx, *displaced, "overwritten after a rollback");

  TK_RETURN_IF_ERROR(attempt.Record(tx, row, CommitRecord::EncodedSize(row.segment_count)));
  row.state = CheckpointState::kCommitted;
  row.commit_object = attempt.id();
  row.committed_ms = record.committed_ms;
  row.checked_ms = record.committed_ms;
  row.reserved_bytes = 0;
  row.digest = record.digest;
  for (const SegmentRow& segment : complete.segments) {
    row.nan_count += segment.nan_count;
    row.inf_count += segment.inf_count;
  }
  UpdateCheckpoint(tx, row);
  NoteUsage(tx, row.project);
  return replaced || nameless;
}

}  // namespace

StatusOr<v1::CommitResponse> Commit(Store& store, const v1::CommitRequest& request) {
  Attempt attempt(store, kCommitKind);
  TK_ASSIGN_OR_RETURN(const Complete complete, store.catalog.Write([&](Transaction& tx) {
    return StartCommit(tx, attempt, request.upload_id());
  }));
  const CheckpointRow& upload = complete.upload;
  CommitRecord record{};
  if (!upload.committed_ms) {
    TK_ASSIGN_OR_RETURN(const auto layout, LayoutOfUpload(store, upload));
    record = RecordOf(complete, *layout);
    TK_RETURN_IF_ERROR(WriteObject(store.objects, attempt.name(), record.Encode()));
  }

  v1::CommitResponse response;
  TK_ASSIGN_OR_RETURN(const bool untidy, attempt.Conclude([&](Transaction& tx) -> StatusOr<bool> {
    TK_ASSIGN_OR_RETURN(const bool ended_another, Publish(tx, attempt, complete, record));
    TK_ASSIGN_OR_RETURN(const CheckpointRow row,
                        RequireUpload(tx, upload.id, /*or_committed=*/true));
    *response.mutable_checkpoint() = DescribeCheckpoint(tx, row);
    return ended_another || PolicyInForce(tx, row.project, row.run) ||
           HasObject(tx, ObjectState::kDead);
  }));
  // The first reader then finds out whether the stored manifest is sound.
  store.layouts.Forget(upload.id);
  if (untidy) TidyRun(store, RunOf(upload));
  return response;
}

}  // namespace tensorkeep::server
