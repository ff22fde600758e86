#include "server/checkpoints/verify.h"

#include <set>

#include "core/limits.h"
#include "core/manifest.h"
#include "server/checkpoints/stored_checkpoint.h"
#include "server/segments/commit_record.h"
#include "server/segments/format.h"

namespace tensorkeep::server {
namespace {

Status CheckCommitRecord(ObjectStore& objects, const CheckpointRow& row) {
  // A deleted checkpoint loses its record while it is still being read.
  if (!row.commit_object || row.state != CheckpointState::kCommitted) return OkStatus();
  const std::string name = ObjectName(*row.commit_object, kCommitKind);
  TK_ASSIGN_OR_RETURN(const std::string object,
                      ReadObject(objects, name, 0, CommitRecord::EncodedSize(row.segment_count)));
  const StatusOr<CommitRecord> record = CommitRecord::Decode(AsBytes(object));
  TK_RETURN_IF_ERROR(Annotate(record.status(), name));
  return record->checkpoint.Hex() == row.id ? OkStatus()
                                            : Damaged("{} belongs to another checkpoint", name);
}

class Verifier {
 public:
  Verifier(Store& store, StoredCheckpoint& checkpoint, Reply<v1::VerifyResponse> reply)
      : store_(store), checkpoint_(checkpoint), pager_(reply) {}

  // Whether there is damage.
  StatusOr<bool> Check() {
    TK_RETURN_IF_ERROR(Tell(CheckCommitRecord(store_.objects, checkpoint_.row())));
    // Past the cache, since it is the stored bytes that are in question.
    const StatusOr<std::shared_ptr<const Layout>> layout =
        LoadLayout(store_.objects, checkpoint_.row());
    TK_RETURN_IF_ERROR(Tell(layout.status()));
    if (!layout.ok()) {
      store_.layouts.Forget(checkpoint_.row().id);
      return true;
    }

    TK_ASSIGN_OR_RETURN(const std::vector<SegmentRow> segments, checkpoint_.Segments());
    for (const Plan::Segment& segment : (*layout)->plan.segments()) total_bytes_ += segment.bytes;
    for (const SegmentRow& segment : segments) TK_RETURN_IF_ERROR(CheckSegment(**layout, segment));
    return damaged_;
  }

 private:
  Status CheckSegment(const Layout& layout, const SegmentRow& segment) {
    const std::vector<Plan::Chunk> planned = layout.plan.ChunksOf(segment.number);
    StatusOr<SegmentIndex> index = SegmentIndex::Read(store_.objects, LocationOf(segment));
    if (index.ok() && index->chunks.size() != planned.size())
      index = Damaged("segment {} has the wrong index", segment.number);

    Status first_error;
    std::set<uint32_t> blobs;
    for (size_t i = 0; i < planned.size(); ++i) {
      const Status status =
          index.ok()
              ? checkpoint_.ReadChunk(index->chunks[i], buffer_.bytes().first(planned[i].size()))
              : index.status();
      if (!status.ok()) blobs.insert(planned[i].shard->blob);
      first_error.Update(status);
      checked_bytes_ += planned[i].size();
    }
    std::vector<std::string_view> names;
    names.reserve(blobs.size());
    for (const uint32_t blob : blobs) names.emplace_back(BlobAt(layout.manifest, blob).name());
    return Tell(first_error, names);
  }

  // Sends the result for one part. An error other than damage ends the call.
  Status Tell(const Status& result, std::span<const std::string_view> blobs = {}) {
    if (!result.ok() && !absl::IsDataLoss(result)) return result;
    damaged_ |= !result.ok();
    for (const std::string_view blob : blobs) {
      pager_.page().add_damaged_blobs(std::string(blob));
      TK_RETURN_IF_ERROR(pager_.Added(blob));
    }
    pager_.page().set_damage(std::string(MessageOf(result)));
    pager_.page().set_checked_bytes(checked_bytes_);
    pager_.page().set_total_bytes(total_bytes_);
    return pager_.Send();
  }

  Store& store_;
  StoredCheckpoint& checkpoint_;
  Pager<v1::VerifyResponse> pager_;

  const PooledBuffer buffer_{kMaxChunkBytes};
  uint64_t checked_bytes_ = 0;
  uint64_t total_bytes_ = 0;
  bool damaged_ = false;
};

}  // namespace

Status Verify(Store& store, const v1::VerifyRequest& request, Reply<v1::VerifyResponse> reply) {
  TK_ASSIGN_OR_RETURN(StoredCheckpoint checkpoint,
                      StoredCheckpoint::Find(store, request.checkpoint_id()));
  TK_ASSIGN_OR_RETURN(const bool damaged, Verifier(store, checkpoint, reply).Check());
  return SetDamaged(store, request.checkpoint_id(), damaged);
}

}  // namespace tensorkeep::server
