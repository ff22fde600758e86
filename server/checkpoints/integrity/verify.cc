#include "server/checkpoints/integrity/verify.h"

#include <map>
#include <set>
#include <utility>

#include "core/base/limits.h"
#include "core/base/text.h"
#include "core/format/commit_record.h"
#include "core/manifest/manifest.h"
#include "server/checkpoints/state/lookups.h"
#include "server/checkpoints/stored/stored_checkpoint.h"
#include "server/segments/object_io.h"

namespace tensorkeep::server {
namespace {

Status CheckCommitRecord(Store& store, const CheckpointRow& row) {
  const std::string name = ObjectName(row.commit_object.value_or(Hash()), kCommitKind);
  store.objects().Evict(name);
  const StatusOr<CommitRecord> record = ReadCommitRecord(store.objects(), name);
  if (record.ok())
    return record->checkpoint.Hex() == row.id ? OkStatus()
                                              : Damaged("{} belongs to another checkpoint", name);
  // A deleted checkpoint loses its record while it is still being read.
  TK_ASSIGN_OR_RETURN(const CheckpointRow now, store.catalog().Read([&](Transaction& tx) {
    return RequireReadable(tx, row.id);
  }));
  return now.state == CheckpointState::kCommitted ? record.status() : OkStatus();
}

class Verifier {
 public:
  Verifier(Store& store, StoredCheckpoint& checkpoint, SharedChunks& shared,
           Reply<v1::VerifyResponse> reply)
      : store_(store), checkpoint_(checkpoint), shared_(shared), pager_(reply) {}

  Status Check() {
    const CheckpointRow& row = checkpoint_.row();
    TK_RETURN_IF_ERROR(Report(CheckCommitRecord(store_, row),
                              {ObjectName(row.commit_object.value_or(Hash()), kCommitKind)}));
    // Bypass the layout cache and the page cache, since it is the stored bytes that are in
    // question.
    const std::string manifest = ObjectName(row.manifest_object.value_or(Hash()), kManifestKind);
    store_.objects().Evict(manifest);
    const StatusOr<std::shared_ptr<const Layout>> layout = LoadLayout(store_.objects(), row);
    TK_RETURN_IF_ERROR(Report(layout.status(), {manifest}));
    if (!layout.ok()) {
      store_.layouts().Forget(row.id);
      return OkStatus();
    }

    layout_ = *layout;
    TK_ASSIGN_OR_RETURN(const std::vector<SegmentRow> segments, checkpoint_.Segments());
    checkpoint_.AddRows(segments);
    for (const Plan::Segment& segment : layout_->plan.segments()) total_bytes_ += segment.bytes;
    for (const SegmentRow& segment : segments) TK_RETURN_IF_ERROR(CheckSegment(segment));
    return OkStatus();
  }

  // Describes the damage in one line. Returns "" if there is none.
  std::string Summary() const {
    constexpr size_t kNamesShown = 10;
    std::string summary(MessageOf(first_damage_));
    size_t shown = 0;
    for (const std::string_view name : affected_) {
      if (shown == kNamesShown)
        return fmt::format("{}, and {} more", summary, affected_.size() - shown);
      summary += (shown++ == 0 ? "; it affects " : ", ") + Quoted(name);
    }
    return summary;
  }

 private:
  // A damaged checkpoint is read whole, since its damage may be newer than the earlier reads.
  bool IsKnownSound(const ChunkEntry& chunk) const {
    return !checkpoint_.row().damaged() && shared_.sound.contains({chunk.holder, chunk.offset});
  }

  void EvictOnce(const Hash& object) {
    if (evicted_.insert(object).second) store_.objects().Evict(ObjectName(object, kSegmentKind));
  }

  // Calls `check` unless the stored bytes are known to be sound, and blames their object for
  // damage.
  Status CheckOnce(const ChunkEntry& stored, std::set<std::string>& damaged,
                   absl::FunctionRef<Status()> check) {
    if (IsKnownSound(stored)) return OkStatus();
    EvictOnce(stored.holder);
    Status status = check();
    if (!status.ok()) damaged.insert(ObjectName(stored.holder, kSegmentKind));
    if (status.ok() && shared_.holders.contains(stored.holder))
      shared_.sound.emplace(stored.holder, stored.offset);
    return status;
  }

  Status CheckChunk(const ChunkEntry& chunk, std::set<std::string>& damaged) {
    const ChunkEntry& base = BaseOrSelf(chunk);
    const bool reads_base = !IsKnownSound(base);
    if (!reads_base)
      shared_.skipped_bytes += chunk.size - (IsKnownSound(chunk) ? 0 : chunk.stored_size);
    Status of_base = CheckOnce(base, damaged, [&] { return checkpoint_.ReadBase(base).status(); });
    if (!chunk.link || absl::IsUnavailable(of_base)) return of_base;
    // A delta is applied if its base is at hand. Otherwise only its own bytes are checked.
    Status of_delta = CheckOnce(chunk, damaged, [&] {
      return reads_base && of_base.ok()
                 ? checkpoint_.ReadChunk(chunk, buffer_.bytes().first(chunk.size))
                 : checkpoint_.CheckDelta(chunk);
    });
    return of_base.ok() || absl::IsUnavailable(of_delta) ? of_delta : of_base;
  }

  Status CheckSegment(const SegmentRow& segment) {
    const std::vector<Plan::Chunk> planned = layout_->plan.ChunksOf(segment.number);
    EvictOnce(segment.object);
    StatusOr<const SegmentIndex*> index = checkpoint_.IndexOf(segment.number);
    if (index.ok() && (*index)->chunks.size() != planned.size())
      index = Damaged("segment {} has the wrong index", segment.number);

    std::set<std::string> damaged;
    if (index.ok()) {
      for (const ChunkEntry& chunk : (*index)->chunks) {
        if (!IsKnownSound(BaseOrSelf(chunk))) checkpoint_.ExpectBase(BaseOrSelf(chunk));
        if (chunk.link && !IsKnownSound(chunk)) checkpoint_.ExpectStored(chunk);
      }
    } else {
      damaged.insert(ObjectName(segment.object, kSegmentKind));
    }

    Status first_error;
    std::set<uint32_t> blobs;
    for (size_t i = 0; i < planned.size(); ++i) {
      Status status = index.ok() ? CheckChunk((*index)->chunks[i], damaged) : index.status();
      if (absl::IsUnavailable(status)) return status;
      if (!status.ok()) blobs.insert(planned[i].shard->blob);
      first_error.Update(status);
      checked_bytes_ += planned[i].size();
    }
    // Evict as we go, so that a scrub does not fill the page cache.
    for (const Hash& object : std::exchange(evicted_, {}))
      store_.objects().Evict(ObjectName(object, kSegmentKind));
    return Report(first_error, damaged, blobs);
  }

  // Returns the names by which users ask for the blob's bytes. For a blob that has none, such as a
  // file's framing, returns its label.
  const std::vector<std::string_view>& NamesOf(uint32_t blob) {
    if (names_.empty()) {
      for (const Entry& entry : ListEntries(layout_->manifest))
        names_[entry.blob].push_back(entry.name);
    }
    std::vector<std::string_view>& names = names_[blob];
    if (names.empty()) names.emplace_back(BlobAt(layout_->manifest, blob).name());
    return names;
  }

  // Sends the result for one part, and the objects that are to blame for any damage. An error other
  // than damage ends the call.
  Status Report(const Status& result, const std::set<std::string>& objects,
                const std::set<uint32_t>& blobs = {}) {
    if (!result.ok() && !absl::IsDataLoss(result)) return result;
    first_damage_.Update(result);
    if (!result.ok()) pager_.page().mutable_damaged_objects()->Add(objects.begin(), objects.end());
    for (const uint32_t blob : blobs) {
      for (const std::string_view name : NamesOf(blob)) {
        affected_.insert(name);
        pager_.page().add_damaged_blobs(std::string(name));
        TK_RETURN_IF_ERROR(pager_.Added(name));
      }
    }
    pager_.page().set_damage(std::string(MessageOf(result)));
    pager_.page().set_checked_bytes(checked_bytes_);
    pager_.page().set_total_bytes(total_bytes_);
    return pager_.Send();
  }

  Store& store_;
  StoredCheckpoint& checkpoint_;
  SharedChunks& shared_;
  Pager<v1::VerifyResponse> pager_;
  std::shared_ptr<const Layout> layout_;
  std::map<uint32_t, std::vector<std::string_view>> names_;

  const PooledBuffer buffer_{kMaxChunkBytes};
  // The objects that the current segment has read from.
  std::set<Hash> evicted_;
  uint64_t checked_bytes_ = 0;
  uint64_t total_bytes_ = 0;
  Status first_damage_;
  std::set<std::string_view> affected_;
};

}  // namespace

StatusOr<CheckpointRow> CheckAndRecord(Store& store, const std::string& id, SharedChunks& shared,
                                       Reply<v1::VerifyResponse> reply) {
  TK_ASSIGN_OR_RETURN(StoredCheckpoint checkpoint, StoredCheckpoint::Find(store, id));
  checkpoint.BypassCaches();
  if (!shared.began_ms) {
    TK_ASSIGN_OR_RETURN(shared.began_ms,
                        store.catalog().Read([](Transaction& tx) { return tx.now_ms(); }));
  }
  Verifier verifier(store, checkpoint, shared, reply);
  TK_RETURN_IF_ERROR(verifier.Check());
  const std::string damage = verifier.Summary();
  return store.catalog().Write([&](Transaction& tx) -> StatusOr<CheckpointRow> {
    TK_ASSIGN_OR_RETURN(CheckpointRow row, RequireReadable(tx, id));
    // A reader may have found damage meanwhile, in a part that was already checked. Do not clear
    // that.
    if (row.damage != damage && (!damage.empty() || row.damage == checkpoint.row().damage)) {
      row.damage = damage;
      UpdateCheckpoint(tx, row, &CheckpointRow::damage);
    }
    row.checked_ms = shared.began_ms.value_or(0);
    NoteChecked(tx, id, row.checked_ms);
    return row;
  });
}

Status Verify(Store& store, const v1::VerifyRequest& request, Reply<v1::VerifyResponse> reply) {
  SharedChunks none;
  return CheckAndRecord(store, request.checkpoint_id(), none, reply).status();
}

}  // namespace tensorkeep::server
