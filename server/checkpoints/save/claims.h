// Reuse: taking chunks from an older checkpoint in place of receiving them.
#pragma once

#include <string>
#include <vector>

#include "server/checkpoints/state/reply.h"
#include "server/checkpoints/stored/stored_checkpoint.h"
#include "tensorkeep/v1/save.pb.h"

namespace tensorkeep::server {

Status ListChunks(Store& store, const v1::ListChunksRequest& request,
                  Reply<v1::ListChunksResponse> reply);

// ABORTED, which tells the writer to send the segment again without claims.
Status ClaimFailed(std::string_view why);

// `segments` is as for StoredCheckpoint::Find.
StatusOr<StoredCheckpoint> FindBase(Store& store, Transaction& tx, const std::string& project,
                                    const std::string& id, const std::set<uint32_t>& segments = {});

struct ResolvedClaim {
  uint32_t position;
  ChunkEntry older;
  // Point to the older bytes, because at least half of the object that holds them is claimed.
  // Otherwise they are copied. So no checkpoint keeps more than twice its own bytes alive.
  bool borrow;
};

// Looks up one segment's claims, in order. Reads the base's indexes, but not its chunks.
StatusOr<std::vector<ResolvedClaim>> ResolveClaims(
    Store& store, StoredCheckpoint& base, std::span<const Plan::Chunk> planned,
    const google::protobuf::RepeatedPtrField<v1::Claim>& claims);

}  // namespace tensorkeep::server
