#include "server/checkpoints/save/claims.h"

#include <map>
#include <set>

#include "core/base/text.h"
#include "core/manifest/manifest.h"
#include "server/segments/object_io.h"

namespace tensorkeep::server {
namespace {

StatusOr<ChunkEntry> FindClaimed(StoredCheckpoint& base, const v1::Claim& claim, uint32_t size) {
  TK_ASSIGN_OR_RETURN(ChunkEntry older,
                      FindBaseChunk(base, {claim.base_segment(), claim.base_chunk()}, size));
  if (older.checksum == Hash::Decode(claim.checksum())) return older;
  return ClaimFailed("the base's chunk has other bytes");
}

// A borrowed delta keeps its base alive too. Those whose bases are not worth that are copied.
Status DecideWhichDeltasToBorrow(Store& store, const DeltaBases* deltas,
                                 std::vector<ResolvedClaim>& claims) {
  std::map<Hash, uint64_t> used_bytes;
  uint64_t plain_bytes = 0;
  for (const ResolvedClaim& claim : claims) {
    plain_bytes += claim.older.size;
    if (claim.borrow && claim.older.link)
      used_bytes[claim.older.link->base.holder] += claim.older.size;
  }
  std::set<Hash> own_choice;
  if (deltas == nullptr) {
    TK_ASSIGN_OR_RETURN(own_choice, ChooseHolders(store.objects(), used_bytes, plain_bytes));
  }
  const std::set<Hash>& allowed = deltas == nullptr ? own_choice : deltas->holders();
  for (ResolvedClaim& claim : claims) {
    if (claim.older.link && !allowed.contains(claim.older.link->base.holder)) claim.borrow = false;
  }
  return OkStatus();
}

Status DecideWhatToBorrow(Store& store, std::vector<ResolvedClaim>& claims) {
  std::set<std::pair<Hash, uint32_t>> distinct;
  std::map<Hash, uint64_t> claimed_bytes;
  for (const ResolvedClaim& claim : claims) {
    const ChunkEntry& older = claim.older;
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

StatusOr<StoredCheckpoint> AsBase(Store& store, std::optional<CheckpointRow> row,
                                  const std::string& project, const std::string& id) {
  if (row && row->state == CheckpointState::kCommitted && row->project == project)
    return StoredCheckpoint(store, *std::move(row));
  return ClaimFailed(fmt::format("project {} has no checkpoint {}", project, Quoted(id)));
}

// Returns when a chunk of the base was last read from the store and found sound, or 0. Being
// written does not count.
int64_t CheckedMsOf(const CheckpointRow& base, const SegmentRow& segment, const ChunkEntry& chunk) {
  if (base.damaged()) return 0;
  return std::max(base.checked_ms > base.committed_ms ? base.checked_ms : 0,
                  chunk.holder != segment.object ? segment.borrowed_checked_ms : 0);
}

v1::Dtype DtypeOf(const Layout& layout, const Plan::Chunk& chunk) {
  return StoredDtype(BlobAt(layout.manifest, chunk.shard->blob));
}

}  // namespace

Status ClaimFailed(std::string_view why) {
  return Error(StatusCode::kAborted,
               "a claim does not hold ({}); send the segment without claims or differences", why);
}

StatusOr<ChunkEntry> FindBaseChunk(StoredCheckpoint& base, const Plan::Address& address,
                                   uint32_t size) {
  if (address.segment >= base.row().segment_count)
    return ClaimFailed("the base has no such segment");
  const StatusOr<const SegmentIndex*> index = base.IndexOf(address.segment);
  if (!index.ok()) return ClaimFailed(MessageOf(base.Report(index.status())));
  if (address.position >= (*index)->chunks.size()) return ClaimFailed("the base has no such chunk");
  const ChunkEntry& older = (*index)->chunks[address.position];
  if (older.size != size) return ClaimFailed("the base's chunk has other bytes");
  return older;
}

StatusOr<StoredCheckpoint> FindBase(Store& store, Transaction& tx, const std::string& project,
                                    const std::string& id) {
  return AsBase(store, FindCheckpoint(tx, id), project, id);
}

BaseLookup::BaseLookup(Transaction& tx, const v1::WriteRequest& first)
    : id_(first.base_id()), row_(AskForCheckpoint(tx, id_)) {
  std::set<uint32_t> numbers;
  for (const v1::Claim& claim : first.claims()) numbers.insert(claim.base_segment());
  for (const uint32_t number : numbers) segments_.push_back(AskForSegment(tx, id_, number));
}

StatusOr<StoredCheckpoint> BaseLookup::Find(Store& store, const std::string& project) {
  TK_ASSIGN_OR_RETURN(StoredCheckpoint base, AsBase(store, row_.First(), project, id_));
  for (Transaction::Later<SegmentRow>& segment : segments_) base.AddRows(segment.All());
  return base;
}

StatusOr<std::vector<ResolvedClaim>> ResolveClaims(
    Store& store, StoredCheckpoint& base, std::span<const Plan::Chunk> planned,
    const google::protobuf::RepeatedPtrField<v1::Claim>& claims, const DeltaBases* deltas) {
  std::vector<ResolvedClaim> resolved;
  for (const v1::Claim& claim : claims) {
    if (claim.chunk() >= planned.size() ||
        (!resolved.empty() && claim.chunk() <= resolved.back().position)) {
      return Invalid("claims must name the segment's {} in ascending order",
                     Counted(planned.size(), "chunk"));
    }
    TK_ASSIGN_OR_RETURN(const ChunkEntry older,
                        FindClaimed(base, claim, planned[claim.chunk()].size()));
    resolved.push_back({claim.chunk(), {claim.base_segment(), claim.base_chunk()}, older});
  }
  TK_RETURN_IF_ERROR(DecideWhatToBorrow(store, resolved));
  TK_RETURN_IF_ERROR(DecideWhichDeltasToBorrow(store, deltas, resolved));
  return resolved;
}

Status TrustRecentChecks(Store& store, StoredCheckpoint& base, const Layout& layout,
                         std::span<const Plan::Chunk> planned, int64_t now_ms,
                         std::span<ResolvedClaim> claims) {
  const std::chrono::milliseconds recheck_after = store.settings().recheck_after;
  std::shared_ptr<const Layout> base_layout;
  for (ResolvedClaim& claim : claims) {
    const StatusOr<const StoredSegment*> segment = base.SegmentOf(claim.in_base.segment);
    if (!segment.ok()) return ClaimFailed(MessageOf(segment.status()));
    const int64_t checked_ms = CheckedMsOf(base.row(), (*segment)->row, claim.older);
    if (!claim.borrow || checked_ms > now_ms || checked_ms <= now_ms - recheck_after.count())
      continue;
    if (!base_layout) base_layout = base.GetLayout().value_or(nullptr);
    if (!base_layout) break;
    // The count of NaN in the same bytes depends on their dtype.
    const std::optional<Plan::Chunk> older = base_layout->plan.ChunkAt(claim.in_base);
    if (older && DtypeOf(*base_layout, *older) == DtypeOf(layout, planned[claim.position]))
      claim.checked_ms = checked_ms;
  }
  return OkStatus();
}

}  // namespace tensorkeep::server
