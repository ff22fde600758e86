#include "server/checkpoints/save/write.h"

#include <set>

#include "core/base/text.h"
#include "core/format/objects.h"
#include "core/tensor/byte_order.h"
#include "server/checkpoints/save/attempt.h"
#include "server/checkpoints/save/claims.h"
#include "server/checkpoints/save/uploads.h"
#include "server/checkpoints/state/lookups.h"
#include "server/segments/segment_writer.h"

namespace tensorkeep::server {
namespace {

// Feeds a SegmentWriter each chunk in its turn, whether it was sent or claimed.
class ChunkFeeder {
 public:
  ChunkFeeder(Store& store, SegmentWriter& writer, v1::ByteOrder order)
      : store_(store), writer_(writer), order_(order) {}

  Status Claim(StoredCheckpoint base, const Layout& layout, const v1::WriteRequest& first) {
    base_ = std::move(base);
    TK_ASSIGN_OR_RETURN(
        claims_,
        ResolveClaims(store_, *base_, layout.plan.ChunksOf(first.segment()), first.claims()));
    for (const ResolvedClaim& claim : claims_) base_->Expect(claim.older);
    return AddClaimedChunks();
  }

  Status AddMessage(const v1::WriteRequest& message, const wire::Payload& data) {
    wire::PayloadReader reader(data);
    std::string_view checksums = message.checksums();
    const auto& sizes = message.sent_sizes();
    if (!sizes.empty() && sizes.size() * Hash::kSize != checksums.size())
      return Invalid("a message needs as many sent sizes as checksums, or none");
    for (int i = 0; reader.left() > 0; ++i, checksums.remove_prefix(Hash::kSize)) {
      if (writer_.position() == writer_.chunk_count())
        return Invalid("there is more data than the segment holds");
      TK_ASSIGN_OR_RETURN(const MutableBytes buffer, writer_.NextBuffer());
      const uint64_t size = i < sizes.size() ? sizes[i] : buffer.size();
      if (reader.left() < size) {
        return Invalid("chunk {} has {} bytes, but its message ends after {}", writer_.position(),
                       size, reader.left());
      }
      const std::optional<Hash> checksum = Hash::Decode(checksums.substr(0, Hash::kSize));
      if (!checksum)
        return Invalid("chunk {} came without its 16-byte checksum", writer_.position());
      TK_RETURN_IF_ERROR(AddSent(reader, size, *checksum, buffer));
      TK_RETURN_IF_ERROR(AddClaimedChunks());
    }
    return checksums.empty() ? OkStatus() : Invalid("a message has more checksums than chunks");
  }

  // The older objects that the segment points into.
  const std::set<Hash>& borrowed() const { return borrowed_; }

 private:
  // Copies a chunk before anything looks at it, since a client can still write to shared memory.
  Status AddSent(wire::PayloadReader& reader, uint64_t size, const Hash& checksum,
                 MutableBytes buffer) {
    if (size == buffer.size()) {
      reader.CopyTo(buffer);
      return writer_.AddReceived(order_, checksum);
    }
    if (size > buffer.size() || order_ != kCanonicalOrder) {
      return Invalid("chunk {} is sent in {} bytes; a compressed one is little-endian and under {}",
                     writer_.position(), size, buffer.size());
    }
    const PooledBuffer coded(size);
    reader.CopyTo(coded.bytes());
    return writer_.AddCompressed(coded.bytes(), checksum);
  }

  // Each claimed chunk is read and checked, even if it is only borrowed, so that a new checkpoint
  // never inherits corruption.
  Status AddClaimedChunks() {
    for (; next_claim_ < claims_.size() && claims_[next_claim_].position == writer_.position();
         ++next_claim_) {
      const ResolvedClaim& claim = claims_[next_claim_];
      TK_ASSIGN_OR_RETURN(const MutableBytes buffer, writer_.NextBuffer());
      if (const Status read = base_->ReadChunk(claim.older, buffer); !read.ok()) {
        return ClaimFailed(MessageOf(base_->Report(read)));
      }
      if (claim.borrow) {
        writer_.AddBorrowed(claim.older);
        borrowed_.insert(claim.older.holder);
      } else {
        writer_.AddCopy(claim.older);
      }
    }
    return OkStatus();
  }

  Store& store_;
  SegmentWriter& writer_;
  const v1::ByteOrder order_;
  std::optional<StoredCheckpoint> base_;

  std::vector<ResolvedClaim> claims_;
  size_t next_claim_ = 0;
  std::set<Hash> borrowed_;
};

// Returns the upload, or nothing if it already has this segment.
StatusOr<std::optional<CheckpointRow>> UploadLacking(Transaction& tx, const std::string& id,
                                                     uint32_t number) {
  TK_ASSIGN_OR_RETURN(CheckpointRow upload, RequireUpload(tx, id, /*or_committed=*/true));
  if (number >= upload.segment_count) {
    return Invalid("there is no segment {}; the plan has {}", number,
                   Counted(upload.segment_count, "segment"));
  }
  if (upload.committed_ms || FindSegment(tx, id, number)) return std::nullopt;
  return upload;
}

Status RecordSegment(Transaction& tx, Attempt& attempt, const std::string& id, uint32_t number,
                     const WrittenSegment& written, const std::set<Hash>& borrowed) {
  TK_ASSIGN_OR_RETURN(std::optional<CheckpointRow> upload, UploadLacking(tx, id, number));
  if (!upload) return OkStatus();
  for (const Hash& holder : borrowed) {
    const std::optional<ObjectRow> object = FindObject(tx, holder);
    if (!object || object->state != ObjectState::kLive)
      return ClaimFailed("the base has been deleted");
    AddReference(tx, id, holder);
  }
  const SegmentLocation& location = written.location;
  TK_RETURN_IF_ERROR(attempt.Record(tx, *upload, location.size));
  InsertSegment(tx, {id, number, location.object, location.size, location.index_size,
                     location.index_checksum, written.digest_terms, written.non_finite.nan,
                     written.non_finite.inf, written.remainder_terms});
  return OkStatus();
}

}  // namespace

Status Write(Store& store, wire::Stream& requests) {
  v1::WriteRequest request;
  wire::Payload data;
  TK_ASSIGN_OR_RETURN(bool more, requests.Receive(request, &data));
  if (!more) return Invalid("Write needs at least one message");
  TK_RETURN_IF_ERROR(CheckByteOrder(request.byte_order()));
  const uint32_t number = request.segment();

  Attempt attempt(store, kSegmentKind, number);
  std::optional<CheckpointRow> upload;
  std::optional<StoredCheckpoint> base;
  TK_RETURN_IF_ERROR(store.catalog().Write([&](Transaction& tx) -> Status {
    TK_ASSIGN_OR_RETURN(upload, UploadLacking(tx, request.upload_id(), number));
    if (!upload) return OkStatus();
    if (!request.claims().empty()) {
      std::set<uint32_t> claimed;
      for (const v1::Claim& claim : request.claims()) claimed.insert(claim.base_segment());
      TK_ASSIGN_OR_RETURN(base, FindBase(store, tx, upload->project, request.base_id(), claimed));
    }
    attempt.Start(tx, *upload);
    return OkStatus();
  }));
  if (!upload) return OkStatus();

  TK_ASSIGN_OR_RETURN(const auto layout, LayoutOfUpload(store, *upload));
  TK_ASSIGN_OR_RETURN(
      SegmentWriter writer,
      SegmentWriter::Create(store.objects(), attempt.id(), *layout,
                            Hash::FromHex(upload->id).value_or(Hash()), number, upload->compress));
  ChunkFeeder feeder(store, writer, request.byte_order());
  if (base) TK_RETURN_IF_ERROR(feeder.Claim(*std::move(base), *layout, request));
  while (more) {
    TK_RETURN_IF_ERROR(feeder.AddMessage(request, data));
    data = {};
    TK_ASSIGN_OR_RETURN(more, requests.Receive(request, &data));
  }
  if (writer.position() < writer.chunk_count()) {
    return Invalid("segment {} has {}, but the stream ended after {}", number,
                   Counted(writer.chunk_count(), "chunk"), writer.position());
  }

  TK_ASSIGN_OR_RETURN(const WrittenSegment written, writer.Finish());
  store.conversions().swapped_on_save += written.swapped_bytes;
  return attempt.Conclude([&](Transaction& tx) {
    return RecordSegment(tx, attempt, upload->id, number, written, feeder.borrowed());
  });
}

}  // namespace tensorkeep::server
