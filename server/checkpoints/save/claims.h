// Reusing chunks of an older checkpoint instead of receiving them.
#pragma once

#include <string>
#include <vector>

#include "server/checkpoints/state/reply.h"
#include "server/checkpoints/stored/stored_checkpoint.h"
#include "tensorkeep/v1/save.pb.h"

namespace tensorkeep::server {

Status ListChunks(Store& store, const v1::ListChunksRequest& request,
                  Reply<v1::ListChunksResponse> reply);

// Returns ABORTED, which tells the writer to send the segment again without claims.
Status ClaimFailed(std::string_view why);

// Finds the checkpoint that claims refer to, which must be in `project`. `segments` selects the
// rows to preload, as in StoredCheckpoint::Find.
StatusOr<StoredCheckpoint> FindBase(Store& store, Transaction& tx, const std::string& project,
                                    const std::string& id, const std::set<uint32_t>& segments = {});

struct ResolvedClaim {
  uint32_t position;
  ChunkEntry older;
  // If true, the new segment refers to the older bytes; otherwise it copies them. A chunk is
  // borrowed only if at least half of the object that holds it is claimed, so no checkpoint keeps
  // more than twice its own bytes alive.
  bool borrow;
};

// Looks up one segment's claims, in order. Reads the base's indexes, but not its chunks.
StatusOr<std::vector<ResolvedClaim>> ResolveClaims(
    Store& store, StoredCheckpoint& base, std::span<const Plan::Chunk> planned,
    const google::protobuf::RepeatedPtrField<v1::Claim>& claims);

}  // namespace tensorkeep::server
