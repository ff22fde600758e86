#include "server/checkpoints/offline/survey.h"

#include <algorithm>

#include "core/format/commit_record.h"
#include "core/format/digest.h"
#include "server/checkpoints/state/layout_cache.h"
#include "server/segments/object_io.h"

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

// Surveys one checkpoint.
class Surveyor {
 public:
  Surveyor(ObjectStore& objects, const CommitRecord& record, const Hash& record_id)
      : objects_(objects), record_(record), found_{RowOf(record, record_id)} {
    Own(record_id, kCommitKind, 0, record.Encode().size());
    Own(record.manifest_object, kManifestKind, 0, record.manifest_size);
  }

  StatusOr<Survey::Checkpoint> Run() {
    CheckpointRow& row = found_.row;
    const StatusOr<std::shared_ptr<const Layout>> layout = LoadLayout(objects_, row);
    TK_RETURN_IF_ERROR(NoteDamage(layout.status(), row));
    if (layout.ok()) {
      layout_ = *layout;
      FillRowFromLayout(*layout_, row);
    }
    for (const SegmentLocation& location : record_.segments)
      TK_RETURN_IF_ERROR(NoteDamage(AddSegment(location), row));
    if (layout_) row.remainder = RemainderOf(*layout_, found_.segments);
    for (const Hash& id : holders_) {
      if (!found_.objects.contains(id)) TK_RETURN_IF_ERROR(NoteDamage(Borrow(id), row));
    }
    return std::move(found_);
  }

 private:
  Status AddSegment(const SegmentLocation& location) {
    const auto number = static_cast<uint32_t>(found_.segments.size());
    Own(location.object, kSegmentKind, number, location.size);
    found_.segments.push_back({found_.row.id, number, location.object, location.size,
                               location.index_size, location.index_checksum});
    SegmentRow& segment = found_.segments.back();
    TK_ASSIGN_OR_RETURN(const SegmentIndex index, ReadIndex(objects_, location));
    for (const ChunkEntry& chunk : index.chunks) {
      holders_.insert({chunk.holder, BaseOrSelf(chunk).holder});
      segment.nan_count += chunk.non_finite.nan;
      segment.inf_count += chunk.non_finite.inf;
    }
    found_.row.nan_count += segment.nan_count;
    found_.row.inf_count += segment.inf_count;
    return layout_ ? AddDigestTerms(index, segment) : OkStatus();
  }

  // Recomputes the segment's digest and remainder terms. The row's remainder needs the latter, and
  // an unfinished commit needs both.
  Status AddDigestTerms(const SegmentIndex& index, SegmentRow& segment) const {
    const Plan& plan = layout_->plan;
    if (segment.number >= plan.segments().size() ||
        plan.segments()[segment.number].chunk_count != index.chunks.size())
      return Damaged("segment {} has the wrong index", segment.number);
    const std::vector<Plan::Chunk> planned = plan.ChunksOf(segment.number);
    Hash& remainder_terms = segment.remainder_terms.emplace();
    for (size_t i = 0; i < planned.size(); ++i) {
      const Plan::Chunk& chunk = planned[i];
      const Hash placed =
          HashChunkAtPosition(plan.BoxOf(*chunk.shard), chunk.in_shard, index.chunks[i].checksum);
      segment.digest_terms += layout_->digest.OfChunk(chunk.shard->blob, placed);
      remainder_terms += layout_->remainder.OfChunk(chunk.shard->blob, placed);
    }
    return OkStatus();
  }

  void Own(const Hash& id, std::string_view kind, uint32_t number, uint64_t size) {
    CheckpointRow& row = found_.row;
    found_.objects[id] = {id,     std::string(kind),  row.project,      row.run, row.id,
                          number, ObjectState::kLive, ChargedSize(size)};
    row.stored_bytes += ChargedSize(size);
  }

  // Adds a segment that another checkpoint wrote. Its row names no checkpoint, since that one may
  // be gone.
  Status Borrow(const Hash& id) {
    TK_ASSIGN_OR_RETURN(const uint64_t size, SizeOfObject(objects_, ObjectName(id, kSegmentKind)));
    found_.objects[id] = {id, std::string(kSegmentKind), found_.row.project, found_.row.run, "",
                          0,  ObjectState::kLive,        ChargedSize(size)};
    return OkStatus();
  }

  ObjectStore& objects_;
  const CommitRecord& record_;
  Survey::Checkpoint found_;
  std::shared_ptr<const Layout> layout_;
  std::set<Hash> holders_;
};

bool IsMissing(ObjectStore& objects, const std::string& name) {
  return absl::IsDataLoss(SizeOfObject(objects, name).status());
}

}  // namespace

std::vector<Hash> RecordsAmong(std::span<const std::string> names) {
  std::vector<Hash> ids;
  for (const std::string& name : names) {
    if (const std::optional<Hash> id = IdOfObject(name, kCommitKind)) ids.push_back(*id);
  }
  return ids;
}

StatusOr<Survey> SurveyRecords(ObjectStore& objects, std::span<const Hash> records) {
  Survey survey;
  for (const Hash& id : records) {
    const std::string name = ObjectName(id, kCommitKind);
    const StatusOr<CommitRecord> record = ReadCommitRecord(objects, name);
    if (absl::IsDataLoss(record.status())) {
      if (!IsMissing(objects, name))
        survey.unreadable_records.emplace_back(MessageOf(record.status()));
      continue;
    }
    TK_RETURN_IF_ERROR(record.status());
    TK_ASSIGN_OR_RETURN(survey.checkpoints.emplace_back(), Surveyor(objects, *record, id).Run());
  }
  std::ranges::sort(survey.checkpoints, {}, [](const Survey::Checkpoint& checkpoint) {
    const CheckpointRow& row = checkpoint.row;
    return std::tie(row.project, row.run, row.sequence, row.committed_ms);
  });
  return survey;
}

}  // namespace tensorkeep::server
