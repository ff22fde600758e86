#include "server/checkpoints/state/lookups.h"

#include "core/limits.h"
#include "core/text.h"
#include "server/catalog/label_tables.h"
#include "server/catalog/object_tables.h"

namespace tensorkeep::server {

Status NoSuchUpload(const std::string& id) { return NotFound("there is no upload {}", Quoted(id)); }

Status NoSuchCheckpoint(const std::string& id) {
  return NotFound("there is no checkpoint with the id {}", Quoted(id));
}

StatusOr<CheckpointRow> RequireNamed(Transaction& tx, const Name& name) {
  if (std::optional<CheckpointRow> row = ResolveName(tx, name)) return *std::move(row);
  const std::optional<CheckpointRow> latest = ResolveName(tx, {name.project, name.run});
  if (!latest) return NotFound("{} has no checkpoint", name.RunName());
  return NotFound("there is no checkpoint {}; the run's latest is {}", name.ToString(),
                  latest->name());
}

StatusOr<CheckpointRow> RequireUpload(Transaction& tx, const std::string& id, bool or_committed) {
  std::optional<CheckpointRow> row = FindCheckpoint(tx, id);
  if (!row) return NoSuchUpload(id);
  if (row->state == CheckpointState::kUploading || (or_committed && row->committed_ms))
    return *std::move(row);
  return Error(StatusCode::kFailedPrecondition, "the upload of {} has ended: it was {}",
               row->name(), row->committed_ms ? "committed" : row->end_reason);
}

StatusOr<CheckpointRow> RequireReadable(Transaction& tx, const std::string& id) {
  std::optional<CheckpointRow> row = FindCheckpoint(tx, id);
  if (!row || !row->committed_ms) return NoSuchCheckpoint(id);
  if (row->state == CheckpointState::kReleased)
    return NotFound("{} was {}", row->name(), row->end_reason);
  return *std::move(row);
}

void EndCheckpoint(Transaction& tx, CheckpointRow row, std::string_view reason) {
  row.state = CheckpointState::kEnded;
  row.reserved_bytes = 0;
  row.ended_ms = tx.now_ms();
  row.end_reason = reason;
  UpdateCheckpoint(tx, row);
  RemoveLabels(tx, row.id);
  AbandonAttemptsOf(tx, row.id);
  if (row.commit_object) MarkDead(tx, *row.commit_object);
}

Status CheckRequestKey(const std::string& key) {
  if (key.find('\0') != std::string::npos) return Invalid("the key holds a NUL");
  if (key.size() <= kMaxWordBytes) return OkStatus();
  return Invalid("the key has {} bytes; the limit is {}", key.size(), kMaxWordBytes);
}

}  // namespace tensorkeep::server
