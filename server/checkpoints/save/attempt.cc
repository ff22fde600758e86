#include "server/checkpoints/save/attempt.h"

#include "core/format/objects.h"
#include "server/catalog/tables/projects.h"

namespace tensorkeep::server {

Attempt::Attempt(Store& store, std::string_view kind, uint32_t number)
    : store_(store), row_{.id = RandomHash(), .kind = std::string(kind), .number = number} {}

Attempt::~Attempt() {
  if (row_.checkpoint.empty() || recorded_ || left_open_) return;

  // A transaction that reported an error may still have committed, so the object is deleted only if
  // the catalog confirms that it was not recorded. If this fails too, the end of the upload cleans
  // up.
  const StatusOr<bool> recorded = Transact([&](Transaction& tx) {
    if (row_.kind == kSegmentKind) {
      AbandonSegment(tx, row_);
    } else {
      AbandonAttempt(tx, id());
    }
    const std::optional<ObjectRow> row = FindObject(tx, id());
    // Another server has abandoned the object, and may have deleted it before our write arrived.
    // Have it deleted again.
    if (row && row->state == ObjectState::kTombstoned) MarkDead(tx, id());
    return row && row->bytes > 0;
  });
  // Leave a remote object to the collector. The store may be what failed, and the client should not
  // wait for a second timeout.
  if (recorded.value_or(true) || store_.objects().is_remote()) return;
  const std::string object = name();
  store_.objects().Delete({&object, 1}).IgnoreError();
}

std::string Attempt::name() const { return ObjectName(row_.id, row_.kind); }

void Attempt::Start(Transaction& tx, CheckpointRow& upload) {
  row_.project = upload.project;
  row_.run = upload.run;
  row_.checkpoint = upload.id;
  InsertObject(tx, row_);
  store_.RenewUpload(tx, upload);
}

Status Attempt::Record(Transaction& tx, CheckpointRow& upload, uint64_t size) {
  TK_RETURN_IF_ERROR(MakeLive(tx, FindObject(tx, id()), size));
  store_.RenewUpload(tx, upload);
  return Charge(tx, upload, ChargedSize(size));
}

Transaction::Later<Hash> Attempt::StartSegment(Transaction& tx, const std::string& upload_id) {
  row_.checkpoint = upload_id;
  return InsertObjectIfLacking(tx, row_);
}

Status Attempt::MakeLive(Transaction& tx, const std::optional<ObjectRow>& row, uint64_t size) {
  if (!row || row->state != ObjectState::kWriting) {
    return Error(StatusCode::kUnavailable,
                 "{} was given up while it was being written; send it again", name());
  }
  MarkLive(tx, id(), ChargedSize(size));
  AddReference(tx, row_.checkpoint, id());
  recorded_ = true;
  return OkStatus();
}

Status Charge(Transaction& tx, CheckpointRow& upload, uint64_t bytes) {
  if (bytes > upload.reserved_bytes)
    return Error(StatusCode::kInternal, "{} is larger than its reservation", upload.name());
  AddStoredBytes(tx, upload.project, static_cast<int64_t>(bytes));
  upload.reserved_bytes -= bytes;
  upload.stored_bytes += bytes;
  UpdateCheckpoint(tx, upload, &CheckpointRow::reserved_bytes, &CheckpointRow::stored_bytes);
  return OkStatus();
}

}  // namespace tensorkeep::server
