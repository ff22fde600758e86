#include "server/checkpoints/state/lookups.h"

#include <algorithm>

#include "core/base/limits.h"
#include "core/base/text.h"
#include "server/catalog/tables/labels.h"
#include "server/catalog/tables/leases.h"

namespace tensorkeep::server {

Status NoSuchUpload(const std::string& id) { return NotFound("there is no upload {}", Quoted(id)); }

Status NoSuchCheckpoint(const std::string& id) {
  return NotFound("there is no checkpoint with the id {}", Quoted(id));
}

StatusOr<CheckpointRow> RequireNamed(Transaction& tx, const Name& name) {
  if (std::optional<CheckpointRow> row = ResolveName(tx, name)) return *std::move(row);
  std::string hint;
  if (name.version == Name::Version::kHealthy) {
    if (const auto superseded = FindNewestHealthy(tx, name))
      hint =
          fmt::format("; {} is healthy, but superseded", NameById(name.RunName(), superseded->id));
  }
  if (const auto trashed = FindInTrash(tx, name); hint.empty() && !trashed.empty()) {
    hint = fmt::format("; {} was {}, and can be undeleted", trashed.back().name(),
                       trashed.back().end_reason);
  }
  const std::optional<CheckpointRow> latest = ResolveName(tx, {name.project, name.run});
  if (!latest) return NotFound("{} has no checkpoint{}", name.RunName(), hint);
  return NotFound("there is no checkpoint {}; the run's latest is {}{}", name.ToString(),
                  latest->name(), hint);
}

std::vector<CheckpointRow> FindInTrash(Transaction& tx, const Name& name) {
  std::vector<CheckpointRow> rows = ListRun(tx, name, CheckpointState::kTrashed);
  std::erase_if(rows, [&](const CheckpointRow& row) {
    switch (name.version) {
      case Name::Version::kStep:
        return row.step != name.step;
      case Name::Version::kId:
        return row.id != name.id;
      case Name::Version::kTag:
        return std::ranges::count(FormerTagsOf(tx, row.id), name.tag) == 0;
      case Name::Version::kHealthy:
        return !row.healthy();
      case Name::Version::kNone:
      case Name::Version::kLatest:
        break;
    }
    return false;
  });
  std::ranges::sort(rows, {}, &CheckpointRow::moved_us);
  return rows;
}

StatusOr<CheckpointRow> RequireUpload(Transaction& tx, const std::string& id, bool or_committed) {
  return RequireUpload(FindCheckpoint(tx, id), id, or_committed);
}

StatusOr<CheckpointRow> RequireUpload(std::optional<CheckpointRow> row, const std::string& id,
                                      bool or_committed) {
  if (!row) return NoSuchUpload(id);
  if (row->state == CheckpointState::kUploading || (or_committed && row->committed_ms))
    return *std::move(row);
  return Error(StatusCode::kFailedPrecondition, "the upload of {} has ended: it was {}",
               row->name(), row->committed_ms ? "committed" : row->end_reason);
}

StatusOr<CheckpointRow> RequireReadable(Transaction& tx, const std::string& id) {
  std::optional<CheckpointRow> row = FindCheckpoint(tx, id);
  if (!row || !row->committed_ms) return NoSuchCheckpoint(id);
  const bool removed = row->state != CheckpointState::kCommitted;
  if (removed && !IsBeingRead(tx, id)) return NotFound("{} was {}", row->name(), row->end_reason);
  return *std::move(row);
}

Status CheckRequestKey(const std::string& key) {
  if (key.find('\0') != std::string::npos) return Invalid("the key holds a NUL");
  if (key.size() <= kMaxWordBytes) return OkStatus();
  return Invalid("the key has {} bytes; the limit is {}", key.size(), kMaxWordBytes);
}

}  // namespace tensorkeep::server
