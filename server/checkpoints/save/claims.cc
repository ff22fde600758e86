#include "server/checkpoints/save/claims.h"

#include <map>
#include <set>

#include "core/base/text.h"
#include "server/segments/object_io.h"

namespace tensorkeep::server {
namespace {

StatusOr<ChunkEntry> FindClaimed(StoredCheckpoint& base, const v1::Claim& claim, uint32_t size) {
  if (claim.base_segment() >= base.row().segment_count)
    return ClaimFailed("the base has no such segment");
  const StatusOr<const SegmentIndex*> index = base.IndexOf(claim.base_segment());
  if (!index.ok()) return ClaimFailed(MessageOf(base.Report(index.status())));
  if (claim.base_chunk() >= (*index)->chunks.size())
    return ClaimFailed("the base has no such chunk");
  const ChunkEntry& older = (*index)->chunks[claim.base_chunk()];
  if (older.size != size || older.checksum != Hash::Decode(claim.checksum())) {
    return ClaimFailed("the base's chunk has other bytes");
  }
  return older;
}

Status DecideWhatToBorrow(Store& store, std::vector<ResolvedClaim>& claims) {
  std::set<std::pair<Hash, uint32_t>> distinct;
  std::map<Hash, uint64_t> claimed_bytes;
  for (const auto& [position, older, borrow] : claims) {
    if (distinct.emplace(older.holder, older.offset).second)
      claimed_bytes[older.holder] += older.stored_size;
  }
  std::set<Hash> worth_keeping;
  for (const auto& [holder, bytes] : claimed_bytes) {
    const StatusOr<uint64_t> size = SizeOfObject(store.objects(), ObjectName(holder, kSegmentKind));
    // The damage will be reported when the chunks are read.
    if (absl::IsDataLoss(size.status())) continue;
    TK_RETURN_IF_ERROR(size.status());
    if (2 * bytes >= ChargedSize(*size)) worth_keeping.insert(holder);
  }
  for (ResolvedClaim& claim : claims) claim.borrow = worth_keeping.contains(claim.older.holder);
  return OkStatus();
}

}  // namespace

Status ListChunks(Store& store, const v1::ListChunksRequest& request,
                  Reply<v1::ListChunksResponse> reply) {
  TK_ASSIGN_OR_RETURN(StoredCheckpoint base, store.catalog().Read([&](Transaction& tx) {
    return StoredCheckpoint::Find(store, tx, request.checkpoint_id());
  }));
  for (uint32_t segment = 0; segment < base.row().segment_count; ++segment) {
    const StatusOr<const SegmentIndex*> index = base.IndexOf(segment);
    const Status status = base.Report(index.status());
    if (absl::IsDataLoss(status)) continue;
    TK_RETURN_IF_ERROR(status);
    v1::ListChunksResponse response;
    response.set_segment(segment);
    for (const ChunkEntry& chunk : (*index)->chunks)
      *response.mutable_checksums() += chunk.checksum.Encode();
    TK_RETURN_IF_ERROR(reply(response));
  }
  return OkStatus();
}

Status ClaimFailed(std::string_view why) {
  return Error(StatusCode::kAborted, "a claim does not hold ({}); send the segment without claims",
               why);
}

StatusOr<StoredCheckpoint> FindBase(Store& store, Transaction& tx, const std::string& project,
                                    const std::string& id, const std::set<uint32_t>& segments) {
  StatusOr<StoredCheckpoint> base = StoredCheckpoint::Find(store, tx, id, segments);
  if (absl::IsNotFound(base.status()) || (base.ok() && base->row().project != project)) {
    return ClaimFailed(fmt::format("project {} has no checkpoint {}", project, Quoted(id)));
  }
  return base;
}

StatusOr<std::vector<ResolvedClaim>> ResolveClaims(
    Store& store, StoredCheckpoint& base, std::span<const Plan::Chunk> planned,
    const google::protobuf::RepeatedPtrField<v1::Claim>& claims) {
  std::vector<ResolvedClaim> resolved;
  for (const v1::Claim& claim : claims) {
    if (claim.chunk() >= planned.size() ||
        (!resolved.empty() && claim.chunk() <= resolved.back().position)) {
      return Invalid("claims must name the segment's {} in ascending order",
                     Counted(planned.size(), "chunk"));
    }
    TK_ASSIGN_OR_RETURN(const ChunkEntry older,
                        FindClaimed(base, claim, planned[claim.chunk()].size()));
    resolved.push_back({claim.chunk(), older, false});
  }
  TK_RETURN_IF_ERROR(DecideWhatToBorrow(store, resolved));

  return resolved;
}

}  // namespace tensorkeep::server
