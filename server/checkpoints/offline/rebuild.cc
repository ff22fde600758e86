#include "server/checkpoints/offline/rebuild.h"

#include <algorithm>

#include "core/text.h"
#include "server/catalog/project_tables.h"
#include "server/checkpoints/offline/pairing.h"
#include "server/checkpoints/state/layout_cache.h"
#include "server/segments/commit_record.h"
#include "server/segments/format.h"

namespace tensorkeep::server {
namespace {

CheckpointRow RowOf(const CommitRecord& record, const Hash& record_id) {
  return {
      .id = record.checkpoint.Hex(),
      .project = record.project,
      .run = record.run,
      .step = record.step,
      .sequence = record.sequence,
      .begin_key = record.checkpoint.Hex(),
      .manifest_size = record.manifest_size,
      .manifest_checksum = record.manifest_checksum,
      .segment_count = record.segments.size(),
      .began_ms = record.committed_ms,
      .state = CheckpointState::kCommitted,
      .manifest_object = record.manifest_object,
      .commit_object = record_id,
      .committed_ms = record.committed_ms,
      .digest = record.digest,
      .checked_ms = record.committed_ms,
  };
}

// Damage goes into the row; any other error is returned.
Status NoteDamage(const Status& status, CheckpointRow& row) {
  if (!absl::IsDataLoss(status)) return status;
  if (!row.damaged()) row.damage = MessageOf(status);
  return OkStatus();
}

class Surveyor {
 public:
  explicit Surveyor(ObjectStore& objects) : objects_(objects) {}

  StatusOr<Survey> Run() {
    TK_ASSIGN_OR_RETURN(const std::vector<std::string> names, objects_.List());
    for (const std::string& name : names) {
      if (const auto id = IdOfObject(name, kCommitKind)) TK_RETURN_IF_ERROR(AddRecord(*id));
    }
    PutInOrder();
    for (Survey::Checkpoint& checkpoint : survey_.checkpoints)
      TK_RETURN_IF_ERROR(AdoptBorrowed(checkpoint));
    for (const std::string& name : names) {
      const std::optional<Hash> id = IdOfObject(name, name.substr(name.find('.') + 1));
      if ((id && survey_.objects.contains(*id)) || name.ends_with(kMarkerEnding)) continue;
      survey_.leftovers.push_back(name);
      survey_.leftover_bytes += SizeOfObject(objects_, name).value_or(0);
    }
    return std::move(survey_);
  }

 private:
  Status AddRecord(const Hash& id) {
    const StatusOr<CommitRecord> record = CommitRecord::Read(objects_, ObjectName(id, kCommitKind));
    if (absl::IsDataLoss(record.status())) {
      survey_.unreadable_records.emplace_back(MessageOf(record.status()));
      return OkStatus();
    }
    TK_RETURN_IF_ERROR(record.status());

    Survey::Checkpoint checkpoint = {RowOf(*record, id)};
    CheckpointRow& row = checkpoint.row;
    Own(checkpoint, id, kCommitKind, 0, CommitRecord::EncodedSize(row.segment_count));
    if (!seen_.insert(record->checkpoint).second) {
      // A commit that was repeated across a crash leaves two.
      survey_.objects.at(id).state = ObjectState::kDead;
      return OkStatus();
    }
    Own(checkpoint, record->manifest_object, kManifestKind, 0, record->manifest_size);
    const StatusOr<std::shared_ptr<const Layout>> layout = LoadLayout(objects_, row);
    TK_RETURN_IF_ERROR(NoteDamage(layout.status(), row));
    if (layout.ok()) Summarize(**layout, row);
    for (const SegmentLocation& location : record->segments)
      TK_RETURN_IF_ERROR(NoteDamage(AddSegment(checkpoint, location), row));
    survey_.checkpoints.push_back(std::move(checkpoint));
    return OkStatus();
  }

  Status AddSegment(Survey::Checkpoint& checkpoint, const SegmentLocation& location) {
    const auto number = static_cast<uint32_t>(checkpoint.segments.size());
    Own(checkpoint, location.object, kSegmentKind, number, location.size);
    // Its digest's terms serve only its commit.
    checkpoint.segments.push_back({checkpoint.row.id, number, location.object, location.size,
                                   location.index_size, location.index_checksum});
    TK_ASSIGN_OR_RETURN(const SegmentIndex index, SegmentIndex::Read(objects_, location));
    for (const ChunkEntry& chunk : index.chunks) {
      checkpoint.references.insert(chunk.holder);
      checkpoint.row.nan_count += chunk.non_finite.nan;
      checkpoint.row.inf_count += chunk.non_finite.inf;
      checkpoint.segments.back().inf_count += chunk.non_finite.inf;
    }
    return OkStatus();
  }

  void Own(Survey::Checkpoint& checkpoint, const Hash& id, std::string_view kind, uint32_t number,
           uint64_t size) {
    CheckpointRow& row = checkpoint.row;
    survey_.objects[id] = {id,     std::string(kind),  row.project,     row.run, row.id,
                           number, ObjectState::kLive, StoredSize(size)};
    checkpoint.references.insert(id);
    row.stored_bytes += StoredSize(size);
  }

  // A segment whose own checkpoint is gone is put down to the first that borrows from it.
  Status AdoptBorrowed(Survey::Checkpoint& checkpoint) {
    CheckpointRow& row = checkpoint.row;
    for (const Hash& id : checkpoint.references) {
      if (survey_.objects.contains(id)) continue;
      const StatusOr<uint64_t> size = SizeOfObject(objects_, ObjectName(id, kSegmentKind));
      TK_RETURN_IF_ERROR(NoteDamage(size.status(), row));
      if (!size.ok()) continue;
      survey_.objects[id] = {id, std::string(kSegmentKind), row.project,      row.run, "",
                             0,  ObjectState::kLive,        StoredSize(*size)};
    }
    return OkStatus();
  }

  // Of two at one step, the earlier was superseded or overwritten.
  void PutInOrder() {
    std::ranges::sort(survey_.checkpoints, {}, [](const Survey::Checkpoint& checkpoint) {
      const CheckpointRow& row = checkpoint.row;
      return std::tie(row.project, row.run, row.sequence, row.committed_ms);
    });
    std::map<std::string, CheckpointRow*> by_name;
    std::map<std::string, uint64_t> last_sequences;
    for (Survey::Checkpoint& checkpoint : survey_.checkpoints) {
      CheckpointRow& row = checkpoint.row;
      if (CheckpointRow* earlier = std::exchange(by_name[row.name()], &row))
        earlier->superseded = true;
      // Numbers repeat where the objects of two stores, or of a store and its backup, are mixed.
      uint64_t& last = last_sequences[RunOf(row).RunName()];
      last = std::max(row.sequence, last + 1);
      row.sequence = last;
    }
  }

  ObjectStore& objects_;
  Survey survey_;
  std::set<Hash> seen_;
};

}  // namespace

StatusOr<Survey> SurveyObjects(ObjectStore& objects) { return Surveyor(objects).Run(); }

void InsertSurvey(Transaction& tx, const Survey& survey) {
  std::map<std::string, uint64_t> stored_bytes;
  for (const auto& [id, object] : survey.objects) {
    InsertObject(tx, object);
    stored_bytes[object.project] += object.bytes;
  }
  for (const auto& [project, bytes] : stored_bytes) PutProject(tx, {project, bytes});
  for (const auto& [row, segments, references] : survey.checkpoints) {
    InsertCheckpoint(tx, row);
    for (const SegmentRow& segment : segments) InsertSegment(tx, segment);
    for (const Hash& object : references) AddReference(tx, row.id, object);
  }
}

Status CheckCatalogIsComplete(Catalog& catalog, ObjectStore& objects) {
  TK_ASSIGN_OR_RETURN(const std::vector<std::string> names, objects.List());
  return catalog.Read([&](Transaction& tx) -> Status {
    for (const std::string& name : names) {
      const std::optional<Hash> id = IdOfObject(name, kCommitKind);
      if (!id || FindObject(tx, *id)) continue;
      const StatusOr<CommitRecord> record = CommitRecord::Read(objects, name);
      // A rebuild has reported it, and could do nothing with it.
      if (absl::IsDataLoss(record.status())) continue;
      TK_RETURN_IF_ERROR(record.status());
      return Damaged("the catalog does not know {}, so it is new, out of date or another store's",
                     Printable(RowOf(*record, *id).name()));
    }
    return OkStatus();
  });
}

}  // namespace tensorkeep::server
