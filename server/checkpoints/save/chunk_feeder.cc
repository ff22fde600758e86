#include "server/checkpoints/save/chunk_feeder.h"

#include <algorithm>
#include <utility>

#include "core/tensor/byte_order.h"

namespace tensorkeep::server {

void ChunkFeeder::UseDeltas(StoredCheckpoint base, std::shared_ptr<const DeltaBases> bases) {
  delta_base_ = std::move(base);
  delta_bases_ = std::move(bases);
}

Status ChunkFeeder::Claim(StoredCheckpoint base, const Layout& layout,
                          const v1::WriteRequest& first, int64_t now_ms) {
  base_ = std::move(base);
  const std::span<const Plan::Chunk> planned = writer_.planned();
  TK_ASSIGN_OR_RETURN(claims_,
                      ResolveClaims(store_, *base_, planned, first.claims(), delta_bases_.get()));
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
  auto difference = message.differences().begin();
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
    const bool is_difference =
        difference != message.differences().end() && std::cmp_equal(difference->chunk(), i);
    TK_RETURN_IF_ERROR(
        AddSent(reader, size, *checksum, is_difference ? &*difference++ : nullptr, buffer));
    TK_RETURN_IF_ERROR(AddClaimedChunks());
  }
  if (difference != message.differences().end())
    return Invalid("differences must name their message's chunks in ascending order");
  return checksums.empty() ? OkStatus() : Invalid("a message has more checksums than chunks");
}

// Copies a chunk before anything looks at it, since a client can still write to shared memory.
Status ChunkFeeder::AddSent(wire::PayloadReader& reader, uint64_t size, const Hash& checksum,
                            const v1::SentDifference* difference, MutableBytes buffer) {
  if (difference != nullptr) TK_RETURN_IF_ERROR(ReadEarlier(*difference, buffer));
  TK_RETURN_IF_ERROR(OfferBase());
  if (size == buffer.size() && difference == nullptr) {
    reader.CopyTo(buffer);
    return writer_.AddReceived(order_, checksum);
  }
  if (size >= buffer.size() || order_ != kCanonicalOrder) {
    return Invalid(
        "chunk {} is sent in {} bytes; a compressed one, or a difference, is little-endian and "
        "under {}",
        writer_.position(), size, buffer.size());
  }
  const PooledBuffer coded(size);
  reader.CopyTo(coded.bytes());
  return difference != nullptr ? writer_.AddDifference(coded.bytes(), checksum)
                               : writer_.AddCompressed(coded.bytes(), checksum);
}

Status ChunkFeeder::ReadEarlier(const v1::SentDifference& difference, MutableBytes buffer) {
  if (!delta_base_) return ClaimFailed("the upload has no base for deltas");
  TK_ASSIGN_OR_RETURN(
      const ChunkEntry earlier,
      FindBaseChunk(*delta_base_, {difference.base_segment(), difference.base_chunk()},
                    buffer.size()));
  // Either way the reader is left with the base that OfferBase is about to need.
  Status read;
  if (earlier.link) {
    read = delta_base_->ReadChunk(earlier, buffer);
  } else if (const StatusOr<Bytes> bytes = delta_base_->ReadBase(earlier); bytes.ok()) {
    CopyBytes(*bytes, buffer);
  } else {
    read = bytes.status();
  }
  return read.ok() ? read : ClaimFailed(MessageOf(delta_base_->Report(read)));
}

Status ChunkFeeder::OfferBase() {
  // Where a delta has not paid, as for an optimizer's moments, the next few chunks of the shard
  // are spared the reading of their bases.
  constexpr uint32_t kChunksAfterMiss = 7;
  if (!delta_base_) return OkStatus();
  const uint32_t position = writer_.position();
  const std::span<const Plan::Chunk> planned = writer_.planned();
  const DeltaBases::Candidate* candidate = delta_bases_->Find(planned[position]);
  if (candidate == nullptr) return OkStatus();
  const bool has_paid = last_offer_ && writer_.added()[*last_offer_].link;
  // Read ahead only once there is a sign that deltas pay.
  if ((has_paid || candidate->last_delta_bytes > 0) && !std::exchange(has_expected_bases_, true))
    ExpectBases(*delta_base_);
  const bool follows_miss = last_offer_ && !has_paid &&
                            planned[*last_offer_].shard == planned[position].shard &&
                            position - *last_offer_ <= kChunksAfterMiss;
  if (follows_miss && candidate->last_delta_bytes == 0) return OkStatus();

  const StatusOr<Bytes> bytes = delta_base_->ReadBase(candidate->link.base);
  if (bytes.ok()) {
    writer_.OfferBase(candidate->link, *bytes);
    last_offer_ = position;
    return OkStatus();
  }
  // A base that is damaged, or has just been deleted, leaves the chunk to be stored by itself.
  const Status reported = delta_base_->Report(bytes.status());
  return absl::IsDataLoss(bytes.status()) ? OkStatus() : reported;
}

void ChunkFeeder::ExpectBases(StoredCheckpoint& base) const {
  auto claim = claims_.begin();
  for (uint32_t position = writer_.position(); position < writer_.chunk_count(); ++position) {
    claim = std::ranges::lower_bound(claim, claims_.end(), position, {}, &ResolvedClaim::position);
    if (claim != claims_.end() && claim->position == position && claim->borrow) continue;
    if (const auto* candidate = delta_bases_->Find(writer_.planned()[position]))
      base.ExpectBase(candidate->link.base);
  }
}

std::set<Hash> ChunkFeeder::BorrowedBy(const Hash& segment) const {
  std::set<Hash> holders;
  for (const ChunkEntry& chunk : writer_.added())
    holders.insert({chunk.holder, BaseOrSelf(chunk).holder});
  holders.erase(segment);
  return holders;
}

// A claimed chunk is read and checked, even if it is only borrowed, so that a new checkpoint does
// not inherit corruption. Only a recent check spares that.
Status ChunkFeeder::AddClaimedChunks() {
  for (; next_claim_ < claims_.size() && claims_[next_claim_].position == writer_.position();
       ++next_claim_) {
    const ResolvedClaim& claim = claims_[next_claim_];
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
      TK_RETURN_IF_ERROR(OfferBase());
      writer_.AddCopy(claim.older);
    }
  }
  return OkStatus();
}

}  // namespace tensorkeep::server
