#include "server/checkpoints/stored/damage.h"

#include <map>

#include "server/checkpoints/stored/stored_checkpoint.h"
#include "server/segments/object_io.h"

namespace tensorkeep::server {
namespace {

// Reads each chunk of one segment object at most once, however many share it.
class SuspectSegment {
 public:
  SuspectSegment(ObjectStore& objects, const Hash& id) : objects_(objects), id_(id) {}

  // Reads the chunks that these segments use from the suspect object, and returns the first error.
  Status FirstError(const std::vector<SegmentRow>& segments) {
    for (const SegmentRow& segment : segments) {
      TK_ASSIGN_OR_RETURN(const SegmentIndex index, ReadIndex(objects_, LocationOf(segment)));
      for (const ChunkEntry& chunk : index.chunks) {
        TK_RETURN_IF_ERROR(Check(BaseOrSelf(chunk)));
        if (chunk.link) TK_RETURN_IF_ERROR(Check(chunk));
      }
    }
    return OkStatus();
  }

 private:
  Status Check(const ChunkEntry& chunk) {
    if (chunk.holder != id_) return OkStatus();
    const auto [result, is_new] = by_offset_.try_emplace(chunk.offset);
    if (is_new)
      result->second = chunk.link ? reader_.CheckDelta(chunk) : reader_.ReadBase(chunk).status();
    return result->second;
  }

  ObjectStore& objects_;
  const Hash id_;
  ChunkReader reader_{objects_};
  std::map<uint32_t, Status> by_offset_;
};

}  // namespace

Status MarkDamaged(Store& store, const std::string& id, std::string_view damage) {
  return store.catalog().Write([&](Transaction& tx) -> Status {
    std::optional<CheckpointRow> row = FindCheckpoint(tx, id);
    if (!row) return NotFound("the checkpoint was deleted");
    if (row->state == CheckpointState::kReleased)
      return NotFound("{} was {}", row->name(), row->end_reason);
    if (row->damaged()) return OkStatus();
    row->damage = damage;
    UpdateCheckpoint(tx, *row, &CheckpointRow::damage);
    return OkStatus();
  });
}

Status MarkSharers(Store& store, const Hash& segment, const std::string& finder) {
  TK_ASSIGN_OR_RETURN(
      const std::vector<std::string> referrers,
      store.catalog().Read([&](Transaction& tx) { return AskForReferrers(tx, segment).All(); }));
  SuspectSegment suspect(store.objects(), segment);
  for (const std::string& id : referrers) {
    if (id == finder) continue;
    TK_ASSIGN_OR_RETURN(const auto segments, store.catalog().Read([&](Transaction& tx) {
      const std::optional<CheckpointRow> row = FindCheckpoint(tx, id);
      return row && !row->damaged() ? ListSegments(tx, id) : std::vector<SegmentRow>();
    }));
    if (const Status error = suspect.FirstError(segments); absl::IsDataLoss(error))
      MarkDamaged(store, id, MessageOf(error)).IgnoreError();
  }
  return OkStatus();
}

}  // namespace tensorkeep::server
