// Turns a chunk's stored bytes into checked canonical bytes. Servers and clients both read by it.
#pragma once

#include <optional>

#include <absl/functional/function_ref.h>

#include "core/base/buffer_pool.h"
#include "core/format/codec.h"
#include "core/format/index.h"

namespace tensorkeep {

// Not thread-safe.
class ChunkDecoder {
 public:
  // Fills `into`, which has the chunk's size, and returns whether it matches the checksum.
  // `read_stored` must fill its argument with the chunk's stored bytes. For an uncompressed chunk
  // that is `into` itself, so nothing is copied.
  StatusOr<bool> Read(const ChunkEntry& chunk, absl::FunctionRef<Status(MutableBytes)> read_stored,
                      MutableBytes into);

 private:
  // Both are created for the first compressed chunk.
  std::optional<PlaneDecoder> planes_;
  PooledBuffer encoded_;
};

}  // namespace tensorkeep
