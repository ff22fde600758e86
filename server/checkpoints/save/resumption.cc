#include "server/checkpoints/save/resumption.h"

#include <thread>

#include "core/format/planned_segment.h"
#include "server/catalog/tables/objects.h"
#include "server/checkpoints/lifecycle/removal.h"
#include "server/checkpoints/save/make_room.h"
#include "server/checkpoints/stored/stored_checkpoint.h"
#include "server/segments/object_io.h"

namespace tensorkeep::server {
namespace {

// Returns the same writer's resumable uploads of the run, except the draft's own.
std::vector<CheckpointRow> ListEarlierUploads(Transaction& tx, const CheckpointRow& draft) {
  std::vector<CheckpointRow> uploads = ListRun(tx, RunOf(draft), CheckpointState::kUploading);
  std::erase_if(uploads, [&](const CheckpointRow& upload) {
    return upload.resume_key.empty() || upload.host != draft.host || upload.user != draft.user ||
           upload.begin_key == draft.begin_key;
  });
  return uploads;
}

// Only the run's last save can be resumed, since an earlier one would not become the latest.
bool CanResume(Transaction& tx, const CheckpointRow& upload, const CheckpointRow& draft) {
  return upload.resume_key == draft.resume_key && upload.sequence == LastSequence(tx, RunOf(draft));
}

bool IsSilent(Transaction& tx, const CheckpointRow& upload) {
  return upload.heard_ms <= tx.now_ms() - kDeadAfter.count();
}

// Returns whether there is any earlier upload.
StatusOr<bool> WaitForSignOfLife(Store& store, const CheckpointRow& draft) {
  // The deadline uses this process's clock, in case the catalog's stands still or goes back.
  const auto deadline = std::chrono::steady_clock::now() + kDeadAfter + std::chrono::seconds(2);
  std::optional<int64_t> started_ms;
  while (true) {
    bool undecided = false;
    TK_ASSIGN_OR_RETURN(const bool any, store.catalog().Read([&](Transaction& tx) {
      if (!started_ms) started_ms = tx.now_ms();
      const std::vector<CheckpointRow> uploads = ListEarlierUploads(tx, draft);
      undecided = !uploads.empty() && CanResume(tx, uploads.back(), draft) &&
                  uploads.back().heard_ms <= *started_ms && !IsSilent(tx, uploads.back());
      return !uploads.empty();
    }));
    if (!undecided || std::chrono::steady_clock::now() > deadline) return any;
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
}

}  // namespace

std::string ResumeKeyOf(v1::BeginRequest request, const Hash& manifest_checksum) {
  if (!request.resume()) return "";
  request.clear_key();
  // A restarted process has a new job id, so the job's terms need to match only for a conditional
  // save.
  if (!request.job().conditional()) request.clear_job();
  return HashOf(AsBytes(request.SerializeAsString() + manifest_checksum.Encode())).Hex();
}

Status TakeOverDeadUpload(Store& store, const CheckpointRow& draft) {
  TK_ASSIGN_OR_RETURN(const bool any, WaitForSignOfLife(store, draft));
  if (!any) return OkStatus();
  return store.catalog().Write([&](Transaction& tx) {
    if (FindByBeginKey(tx, draft.project, draft.begin_key)) return;
    for (CheckpointRow upload : ListEarlierUploads(tx, draft)) {
      if (!IsSilent(tx, upload)) continue;
      if (CanResume(tx, upload, draft)) {
        upload.begin_key = draft.begin_key;
        UpdateCheckpoint(tx, upload, &CheckpointRow::begin_key);
        store.RenewUpload(tx, upload);
      } else if (store.WatchedSinceMs(tx) <= tx.now_ms() - kDeadAfter.count() &&
                 !HasOpenCommit(tx, upload)) {
        AbortUpload(store, tx, upload, "aborted by a newer save of its run");
      }
    }
  });
}

Status AddStoredSegments(Store& store, const CheckpointRow& upload, const Plan& plan,
                         Pager<v1::BeginResponse>& pager) {
  TK_ASSIGN_OR_RETURN(
      const std::vector<SegmentRow> segments,
      store.catalog().Read([&](Transaction& tx) { return ListSegments(tx, upload.id); }));
  for (const SegmentRow& segment : segments) {
    v1::BeginResponse::Stored& stored = *pager.page().add_stored();
    DescribeSegment(plan, segment.number, *stored.mutable_segment());
    const StatusOr<SegmentIndex> index = ReadIndex(store.objects(), LocationOf(segment));
    // A damaged segment gets no checksum, so the client begins anew.
    if (!absl::IsDataLoss(index.status())) {
      TK_RETURN_IF_ERROR(index.status());
      std::string checksums;
      for (const ChunkEntry& chunk : index->chunks) checksums += chunk.checksum.Encode();
      stored.set_checksum(HashOf(AsBytes(checksums)).Encode());
    }
    TK_RETURN_IF_ERROR(pager.Added(stored));
  }
  return OkStatus();
}

}  // namespace tensorkeep::server
