#include "server/checkpoints/save/chunk_feeder.h"

#include "core/tensor/byte_order.h"

namespace tensorkeep::server {

Status ChunkFeeder::Claim(StoredCheckpoint base, const Layout& layout,
                          const v1::WriteRequest& first, int64_t now_ms) {
  base_ = std::move(base);
  const std::vector<Plan::Chunk> planned = layout.plan.ChunksOf(first.segment());
  TK_ASSIGN_OR_RETURN(claims_, ResolveClaims(store_, *base_, planned, first.claims()));
  TK_RETURN_IF_ERROR(TrustRecentChecks(store_, *base_, layout, planned, now_ms, claims_));
  borrowed_checked_ms_ = now_ms;
  for (const ResolvedClaim& claim : claims_) {
    if (!claim.checked_ms) base_->Expect(claim.older);
    borrowed_checked_ms_ = std::min(borrowed_checked_ms_, claim.checked_ms.value_or(now_ms));
  }
  return AddClaimedChunks();
}

Status ChunkFeeder::AddMessage(const v1::WriteRequest& message, const wire::Payload& data) {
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
    if (!checksum) return Invalid("chunk {} came without its 16-byte checksum", writer_.position());
    TK_RETURN_IF_ERROR(AddSent(reader, size, *checksum, buffer));
    TK_RETURN_IF_ERROR(AddClaimedChunks());
  }
  return checksums.empty() ? OkStatus() : Invalid("a message has more checksums than chunks");
}

// Copies a chunk before anything looks at it, since a client can still write to shared memory.
Status ChunkFeeder::AddSent(wire::PayloadReader& reader, uint64_t size, const Hash& checksum,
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

// A claimed chunk is read and checked, even if it is only borrowed, so that a new checkpoint does
// not inherit corruption. Only a recent check spares that.
Status ChunkFeeder::AddClaimedChunks() {
  for (; next_claim_ < claims_.size() && claims_[next_claim_].position == writer_.position();
       ++next_claim_) {
    const ResolvedClaim& claim = claims_[next_claim_];
    if (claim.borrow) borrowed_.insert(claim.older.holder);
    if (claim.checked_ms) {
      writer_.AddBorrowedUnread(claim.older);
      continue;
    }
    TK_ASSIGN_OR_RETURN(const MutableBytes buffer, writer_.NextBuffer());
    if (const Status read = base_->ReadChunk(claim.older, buffer); !read.ok())
      return ClaimFailed(MessageOf(base_->Report(read)));
    if (claim.borrow) {
      writer_.AddBorrowed(claim.older);
    } else {
      writer_.AddCopy(claim.older);
    }
  }
  return OkStatus();
}

}  // namespace tensorkeep::server
