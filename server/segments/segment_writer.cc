#include "server/segments/segment_writer.h"

#include "core/format/objects.h"
#include "core/manifest/manifest.h"
#include "core/tensor/byte_order.h"

namespace tensorkeep::server {
namespace {

uint64_t MaxSizeOf(const Plan::Segment& segment) {
  return segment.bytes + SegmentIndex::EncodedSize(segment.chunk_count);
}

}  // namespace

StatusOr<SegmentWriter> SegmentWriter::Create(ObjectStore& objects, const Hash& object,
                                              const Layout& layout, const Hash& checkpoint,
                                              uint32_t number, bool compress) {
  const uint64_t max_size = MaxSizeOf(layout.plan.segments()[number]);
  TK_ASSIGN_OR_RETURN(auto out, objects.Create(ObjectName(object, kSegmentKind), max_size));
  return SegmentWriter(std::move(out), object, layout, {checkpoint, number}, compress);
}

SegmentWriter::SegmentWriter(std::unique_ptr<ObjectWriter> out, const Hash& object,
                             const Layout& layout, SegmentIndex index, bool compress)
    : out_(std::move(out)),
      layout_(&layout),
      planned_(layout.plan.ChunksOf(index.number)),
      encoder_(compress),
      index_(std::move(index)) {
  written_.location.object = object;
}

const v1::Blob& SegmentWriter::NextBlob() const {
  return BlobAt(layout_->manifest, planned_[position()].shard->blob);
}

StatusOr<MutableBytes> SegmentWriter::NextBuffer() {
  TK_ASSIGN_OR_RETURN(buffer_, out_->Reserve(planned_[position()].size()));
  return buffer_;
}

Status SegmentWriter::NotAsSent() const {
  return Damaged(
      "{}: chunk {} of segment {} does not match the checksum that came with it; it "
      "changed while it was being sent",
      Describe(NextBlob()), position(), index_.number);
}

Status SegmentWriter::AddCompressed(Bytes coded, const Hash& checksum) {
  if (!decoder_) decoder_.emplace();
  if (!decoder_->Decode(coded, buffer_).ok() || HashOf(buffer_) != checksum) return NotAsSent();
  Store(checksum, coded);
  return OkStatus();
}

Status SegmentWriter::AddDifference(Bytes delta, const Hash& checksum) {
  if (!delta_decoder_) delta_decoder_.emplace();
  if (!delta_decoder_->Apply(delta, buffer_).ok() || HashOf(buffer_) != checksum)
    return NotAsSent();
  Store(checksum);
  return OkStatus();
}

Status SegmentWriter::AddReceived(v1::ByteOrder order, const Hash& wire_checksum) {
  if (HashOf(buffer_) != wire_checksum) return NotAsSent();
  const v1::Dtype dtype = StoredDtype(NextBlob());
  TK_RETURN_IF_ERROR(CheckDtypeSupportsOrder(dtype, order));
  ConvertOrder(dtype, order, kCanonicalOrder, buffer_);
  const bool swapped = NeedsConversion(dtype, order, kCanonicalOrder);
  if (swapped) written_.swapped_bytes += buffer_.size();
  Store(swapped ? HashOf(buffer_) : wire_checksum);
  return OkStatus();
}

void SegmentWriter::AddCopy(const ChunkEntry& older) { Store(older.checksum); }

void SegmentWriter::AddBorrowed(ChunkEntry older) {
  // Count again, since the older checkpoint may have held these bytes as another dtype.
  older.non_finite = CountNonFinite(StoredDtype(NextBlob()), buffer_);
  Record(older);
}

void SegmentWriter::Store(const Hash& checksum, Bytes coded) {
  const v1::Dtype dtype = StoredDtype(NextBlob());
  ChunkEntry entry = {.checksum = checksum,
                      .size = static_cast<uint32_t>(buffer_.size()),
                      .non_finite = CountNonFinite(dtype, buffer_),
                      .holder = written_.location.object,
                      .offset = written_.location.size};
  std::optional<ChunkEncoder::Base> base;
  if (offer_) base = {&offer_->link.base, offer_->bytes};
  const ChunkEncoder::Encoded encoded = encoder_.Encode(dtype, buffer_, base, coded);
  entry.codec = encoded.codec;
  entry.stored_size = encoded.size;
  if (offer_ && encoded.codec == Codec::kDelta) {
    DeltaLink& link = offer_->link;
    link.stored_checksum = HashOf(buffer_.first(encoded.size));
    link.delta_count += 1;
    link.total_bytes += encoded.size;
    entry.link = std::make_shared<const DeltaLink>(link);
  }
  Record(entry);
  out_->Advance(encoded.size);
  written_.location.size += encoded.size;
}

void SegmentWriter::Record(const ChunkEntry& entry) {
  const Plan::Chunk& chunk = planned_[position()];
  const Hash placed =
      HashChunkAtPosition(layout_->plan.BoxOf(*chunk.shard), chunk.in_shard, entry.checksum);
  written_.digest_terms += layout_->digest.OfChunk(chunk.shard->blob, placed);
  written_.remainder_terms += layout_->remainder.OfChunk(chunk.shard->blob, placed);
  written_.non_finite += entry.non_finite;
  index_.chunks.push_back(entry);
  offer_.reset();
}

StatusOr<WrittenSegment> SegmentWriter::Finish() {
  const std::string index = index_.Encode(written_.location.object);
  // Nothing else holds a segment to its share of the reservation until the commit.
  if (written_.location.size + index.size() > MaxSizeOf(layout_->plan.segments()[index_.number]))
    return Error(StatusCode::kInternal, "segment {} is larger than planned", index_.number);
  TK_RETURN_IF_ERROR(out_->Append(AsBytes(index)));
  TK_RETURN_IF_ERROR(out_->Finish());
  written_.location.index_size = index.size();
  written_.location.index_checksum = HashOf(AsBytes(index));
  written_.location.size += index.size();
  return written_;
}

}  // namespace tensorkeep::server
