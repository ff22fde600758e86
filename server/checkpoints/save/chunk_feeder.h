// Feeds a SegmentWriter each chunk in its turn, whether it was sent or claimed, and offers it the
// bases for its deltas.
#pragma once

#include <set>

#include "core/wire/stream.h"
#include "server/checkpoints/save/claims.h"
#include "server/segments/segment_writer.h"

namespace tensorkeep::server {

// Not thread-safe.
class ChunkFeeder {
 public:
  // The arguments must outlive the feeder.
  ChunkFeeder(Store& store, SegmentWriter& writer, v1::ByteOrder order)
      : store_(store), writer_(writer), order_(order) {}

  // Lets the segment store deltas from this checkpoint, and take differences from its chunks. Call
  // it first.
  void UseDeltas(StoredCheckpoint base, std::shared_ptr<const DeltaBases> bases);
  // Takes the claims of a Write's first message. Call it before AddMessage.
  Status Claim(StoredCheckpoint base, const Layout& layout, const v1::WriteRequest& first,
               int64_t now_ms);
  Status AddMessage(const v1::WriteRequest& message, const wire::Payload& data);

  // The older objects that the segment points into, and SegmentRow::borrowed_checked_ms.
  std::set<Hash> BorrowedBy(const Hash& segment) const;
  int64_t borrowed_checked_ms() const { return borrowed_checked_ms_; }

 private:
  // `difference` is null unless the chunk is sent as one.
  Status AddSent(wire::PayloadReader& reader, uint64_t size, const Hash& checksum,
                 const v1::SentDifference* difference, MutableBytes buffer);
  Status ReadEarlier(const v1::SentDifference& difference, MutableBytes buffer);
  // Reads and checks the base for the next chunk, if it has one, and offers it to the writer.
  Status OfferBase();
  void ExpectBases(StoredCheckpoint& base) const;
  Status AddClaimedChunks();

  Store& store_;
  SegmentWriter& writer_;
  const v1::ByteOrder order_;
  std::optional<StoredCheckpoint> base_;
  std::vector<ResolvedClaim> claims_;
  size_t next_claim_ = 0;
  int64_t borrowed_checked_ms_ = 0;

  std::optional<StoredCheckpoint> delta_base_;
  std::shared_ptr<const DeltaBases> delta_bases_;
  bool has_expected_bases_ = false;
  // The position of the last chunk that was offered a base.
  std::optional<uint32_t> last_offer_;
};

}  // namespace tensorkeep::server
