// Building one segment object from its chunks, as they arrive.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/format/chunk_encoder.h"
#include "core/format/layout.h"
#include "server/objects/object_store.h"

namespace tensorkeep::server {

struct WrittenSegment {
  SegmentLocation location;
  Hash digest_terms;
  Hash remainder_terms;
  NonFinite non_finite;
  uint64_t swapped_bytes;
};

// For each chunk in turn, the caller fills NextBuffer() and calls one of the Add methods.
// Each does all its work while the chunk is in the CPU cache. Not thread-safe.
class SegmentWriter {
 public:
  // `layout` must outlive the writer.
  static StatusOr<SegmentWriter> Create(ObjectStore& objects, const Hash& object,
                                        const Layout& layout, const Hash& checkpoint,
                                        uint32_t number, bool compress);

  uint32_t position() const { return index_.chunks.size(); }
  uint32_t chunk_count() const { return planned_.size(); }
  std::span<const Plan::Chunk> planned() const { return planned_; }
  std::span<const ChunkEntry> added() const { return index_.chunks; }

  // Returns a buffer of the next chunk's size. Requires position() < chunk_count().
  StatusOr<MutableBytes> NextBuffer();

  // Lets the next chunk be stored as a delta. `link` has the counts of the deltas before this one.
  // `bytes` are its base's, already checked, and must stay valid until the chunk is added.
  void OfferBase(const DeltaLink& link, Bytes bytes) { offer_ = {link, bytes}; }

  // Adds a chunk that a client sent. Returns DATA_LOSS unless the buffer matches the checksum.
  Status AddReceived(v1::ByteOrder order, const Hash& wire_checksum);

  // The same for a chunk that a client has compressed, which this decodes into the buffer. `coded`
  // must be shorter than the chunk, and must not change meanwhile.
  Status AddCompressed(Bytes coded, const Hash& checksum);

  // The same for a chunk that a client has sent as its difference from what the buffer holds.
  Status AddDifference(Bytes delta, const Hash& checksum);

  // For these, the buffer holds an older chunk's canonical bytes, already checked. AddCopy stores
  // the bytes again; AddBorrowed only records a reference to the older chunk.
  void AddCopy(const ChunkEntry& older);
  void AddBorrowed(ChunkEntry older);
  // Needs no buffer. The older chunk must have the same dtype, since its counts of NaN are kept.
  void AddBorrowedUnread(const ChunkEntry& older) { Record(older); }

  // Appends the index. Every chunk must have been added. OK means that the segment is durable.
  StatusOr<WrittenSegment> Finish();

 private:
  struct Offer {
    DeltaLink link;
    Bytes bytes;
  };

  SegmentWriter(std::unique_ptr<ObjectWriter> out, const Hash& object, const Layout& layout,
                SegmentIndex index, bool compress);

  const v1::Blob& NextBlob() const;
  Status NotAsSent() const;
  // Stores the chunk in the buffer. If it is to be compressed, `coded` may have the result.
  void Store(const Hash& checksum, Bytes coded = {});
  void Record(const ChunkEntry& entry);

  std::unique_ptr<ObjectWriter> out_;
  const Layout* layout_;
  std::vector<Plan::Chunk> planned_;
  ChunkEncoder encoder_;
  std::optional<PlaneDecoder> decoder_;
  std::optional<DeltaDecoder> delta_decoder_;
  std::optional<Offer> offer_;
  MutableBytes buffer_;
  SegmentIndex index_;
  WrittenSegment written_{};
};

}  // namespace tensorkeep::server
