// Checking every stored byte of a checkpoint.
#pragma once

#include <set>

#include "server/checkpoints/state/reply.h"
#include "server/checkpoints/state/store.h"
#include "tensorkeep/v1/read.pb.h"

namespace tensorkeep::server {

Status Verify(Store& store, const v1::VerifyRequest& request, Reply<v1::VerifyResponse> reply);

// Lets checkpoints that are verified one after another read the chunks that they share only once.
struct SharedChunks {
  // The objects that several of the checkpoints refer to.
  std::set<Hash> holders;
  // The chunks in them that were found sound, by holder and offset.
  std::set<std::pair<Hash, uint32_t>> sound;
  // The bytes that were counted as checked without being read again.
  uint64_t skipped_bytes = 0;
  // When the first verification began. All count as of then, since no chunk was read earlier.
  std::optional<int64_t> began_ms;
};

// Like Verify, and also returns the checkpoint's row, updated with the result.
StatusOr<CheckpointRow> CheckAndRecord(Store& store, const std::string& id, SharedChunks& shared,
                                       Reply<v1::VerifyResponse> reply);

}  // namespace tensorkeep::server
