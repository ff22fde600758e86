// Reusing chunks of an older checkpoint instead of receiving them.
#pragma once

#include <string>
#include <vector>

#include "server/checkpoints/save/delta_bases.h"
#include "tensorkeep/v1/save.pb.h"

namespace tensorkeep::server {

// Returns ABORTED, which tells the writer to send the segment again without claims or differences.
Status ClaimFailed(std::string_view why);

// Finds the checkpoint that claims refer to, which must be in `project`.
StatusOr<StoredCheckpoint> FindBase(Store& store, Transaction& tx, const std::string& project,
                                    const std::string& id);

// The same for the claims of a Write, in two steps, so that it takes no round trip of its own.
class BaseLookup {
 public:
  // `first` must outlive this object.
  BaseLookup(Transaction& tx, const v1::WriteRequest& first);

  StatusOr<StoredCheckpoint> Find(Store& store, const std::string& project);

 private:
  const std::string& id_;
  Transaction::Later<CheckpointRow> row_;
  std::vector<Transaction::Later<SegmentRow>> segments_;
};

// Returns the base's chunk at this address, which must have this size, or else ClaimFailed.
StatusOr<ChunkEntry> FindBaseChunk(StoredCheckpoint& base, const Plan::Address& address,
                                   uint32_t size);

struct ResolvedClaim {
  uint32_t position;
  Plan::Address in_base;
  ChunkEntry older;
  // If true, the new segment refers to the older bytes; otherwise it copies them. A chunk is
  // borrowed only if at least half of the object that holds it is claimed, so borrowing keeps no
  // more than twice a checkpoint's own bytes alive. A delta also needs its base to be worth
  // keeping.
  bool borrow = false;
  // If set, the older chunk was found sound so recently, at this time, that it need not be read.
  std::optional<int64_t> checked_ms;
};

// Looks up one segment's claims, in order. Reads the base's indexes, but not its chunks.
// `deltas` are those of the segment's writer, or null if the save has none.
StatusOr<std::vector<ResolvedClaim>> ResolveClaims(
    Store& store, StoredCheckpoint& base, std::span<const Plan::Chunk> planned,
    const google::protobuf::RepeatedPtrField<v1::Claim>& claims, const DeltaBases* deltas);

// Sets `checked_ms` in the claims that borrow a chunk which a verification or an earlier save has
// read within Settings::recheck_after. `planned` are the claiming segment's chunks, in `layout`.
Status TrustRecentChecks(Store& store, StoredCheckpoint& base, const Layout& layout,
                         std::span<const Plan::Chunk> planned, int64_t now_ms,
                         std::span<ResolvedClaim> claims);

}  // namespace tensorkeep::server
