#include "server/checkpoints/integrity/object_check.h"

#include <algorithm>
#include <set>

#include "core/base/buffer_pool.h"
#include "core/base/limits.h"
#include "core/format/codec.h"
#include "core/format/commit_record.h"
#include "server/checkpoints/stored/stored_checkpoint.h"
#include "server/segments/object_io.h"

namespace tensorkeep::server {
namespace {

// Checks each chunk of one segment at most once, however many indexes name it.
class ChunkChecker {
 public:
  ChunkChecker(const Hash& id, Bytes segment) : id_(id), segment_(segment) {}

  Status CheckThoseOf(const SegmentIndex& index) {
    for (const ChunkEntry& chunk : index.chunks) {
      TK_RETURN_IF_ERROR(Check(chunk));
      if (chunk.link) TK_RETURN_IF_ERROR(Check(chunk.link->base));
    }
    return OkStatus();
  }

 private:
  Status Check(const ChunkEntry& chunk) {
    if (chunk.holder != id_ || !checked_.insert(chunk.offset).second || IsSound(chunk))
      return OkStatus();
    return Damaged("the chunk at byte {} does not match its checksum", chunk.offset);
  }

  bool IsSound(const ChunkEntry& chunk) {
    if (!FitsWithin(chunk.offset, chunk.stored_size, segment_.size())) return false;
    const Bytes stored = segment_.subspan(chunk.offset, chunk.stored_size);
    if (chunk.link) return HashOf(stored) == chunk.link->stored_checksum;
    if (chunk.codec == Codec::kRaw) return HashOf(stored) == chunk.checksum;
    const MutableBytes decoded = buffer_.bytes().first(chunk.size);
    return decoder_.Decode(stored, decoded).ok() && HashOf(decoded) == chunk.checksum;
  }

  const Hash id_;
  const Bytes segment_;
  std::set<uint32_t> checked_;
  PlaneDecoder decoder_;
  const PooledBuffer buffer_{kMaxChunkBytes};
};

}  // namespace

ExpectedObject::ExpectedObject(Transaction& tx, ObjectRow row) : row_(std::move(row)) {
  if (row_.kind == kManifestKind)
    manifest_checksum_ =
        FindCheckpoint(tx, row_.checkpoint).value_or(CheckpointRow()).manifest_checksum;
  if (row_.kind != kSegmentKind) return;
  const std::optional<SegmentRow> segment = FindSegment(tx, row_.checkpoint, row_.number);
  if (segment && segment->object == row_.id) location_ = LocationOf(*segment);
}

std::string ExpectedObject::name() const { return ObjectName(row_.id, row_.kind); }

Status ExpectedObject::Check(Store& store, Bytes bytes, bool is_foreign) const {
  Status status;
  if (row_.kind == kSegmentKind) {
    status = CheckSegment(store, bytes, is_foreign);
  } else if (row_.kind == kManifestKind) {
    if (HashOf(bytes) != manifest_checksum_) status = Damaged("it does not match its checksum");
  } else {
    const StatusOr<CommitRecord> record = CommitRecord::Decode(bytes);
    status = record.status();
    if (record.ok() && record->checkpoint.Hex() != row_.checkpoint)
      status = Damaged("it belongs to another checkpoint");
  }
  return Annotate(status, name());
}

Status ExpectedObject::CheckSegment(Store& store, Bytes bytes, bool is_foreign) const {
  if (location_) {
    if (bytes.size() != location_->size)
      return Damaged("it has {} bytes, and not {}", bytes.size(), location_->size);
    if (HashOf(bytes.last(location_->index_size)) != location_->index_checksum)
      return Damaged("its index does not match its checksum");
  }
  const StatusOr<SegmentIndex> index = SegmentIndex::DecodeFromSegment(row_.id, bytes);
  Status by_own_index =
      index.ok() ? ChunkChecker(row_.id, bytes).CheckThoseOf(*index) : index.status();
  if (location_) return by_own_index;
  const bool is_own =
      index.ok() && index->checkpoint.Hex() == row_.checkpoint && index->number == row_.number;
  // The borrowers' indexes are authoritative, but there may be many, so read them only if the
  // segment's own index does not settle it.
  return by_own_index.ok() && is_own && !is_foreign ? OkStatus()
                                                    : CheckBorrowedChunks(store, bytes);
}

Status ExpectedObject::CheckBorrowedChunks(Store& store, Bytes bytes) const {
  std::vector<SegmentRow> segments;
  TK_RETURN_IF_ERROR(store.catalog().Read([&](Transaction& tx) {
    for (const std::string& borrower : AskForReferrers(tx, row_.id).All())
      std::ranges::move(ListSegments(tx, borrower), std::back_inserter(segments));
  }));
  ChunkChecker checker(row_.id, bytes);
  Status result = Damaged("no sound index is left to check it against");
  for (const SegmentRow& segment : segments) {
    const StatusOr<SegmentIndex> index = ReadIndex(store.objects(), LocationOf(segment));
    // A damaged index is the borrower's damage, not this object's.
    if (absl::IsDataLoss(index.status())) continue;
    TK_RETURN_IF_ERROR(index.ok() ? checker.CheckThoseOf(*index) : index.status());
    const auto needs_it = [this](const ChunkEntry& chunk) {
      return chunk.holder == row_.id || BaseOrSelf(chunk).holder == row_.id;
    };
    if (std::ranges::any_of(index->chunks, needs_it)) result = OkStatus();
  }
  // A segment that nobody borrows from any more is about to be collected.
  return segments.empty() ? OkStatus() : result;
}

}  // namespace tensorkeep::server
