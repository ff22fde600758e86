// Feeds a SegmentWriter each chunk in its turn, whether it was sent or claimed.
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

  // Takes the claims of a Write's first message. Call it before AddMessage.
  Status Claim(StoredCheckpoint base, const Layout& layout, const v1::WriteRequest& first,
               int64_t now_ms);
  Status AddMessage(const v1::WriteRequest& message, const wire::Payload& data);

  // The older objects that the segment points into, and SegmentRow::borrowed_checked_ms.
  const std::set<Hash>& borrowed() const { return borrowed_; }
  int64_t borrowed_checked_ms() const { return borrowed_checked_ms_; }

 private:
  Status AddSent(wire::PayloadReader& reader, uint64_t size, const Hash& checksum,
                 MutableBytes buffer);
  Status AddClaimedChunks();

  Store& store_;
  SegmentWriter& writer_;
  const v1::ByteOrder order_;
  std::optional<StoredCheckpoint> base_;
  std::vector<ResolvedClaim> claims_;
  size_t next_claim_ = 0;
  std::set<Hash> borrowed_;
  int64_t borrowed_checked_ms_ = 0;
};

}  // namespace tensorkeep::server
