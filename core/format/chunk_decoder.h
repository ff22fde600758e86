// Turns a chunk's stored bytes into checked canonical bytes. Servers and clients both read by it.
#pragma once

#include <optional>

#include <absl/functional/function_ref.h>

#include "core/base/buffer_pool.h"
#include "core/format/delta.h"
#include "core/format/index.h"

namespace tensorkeep {

// Where a chunk's stored bytes come from, which decides how they are asked for.
enum class ChunkSource : uint8_t {
  // A disk or an object store, which is quickest with one large read. It is asked only once.
  kDevice,
  // Memory, such as the page cache. It may be asked for one part after another.
  kMemory,
};

// Not thread-safe.
class ChunkDecoder {
 public:
  // Fills `into`, which has the chunk's size, and returns whether it matches the checksum.
  // `read_stored` must fill its argument with the chunk's next stored bytes. If the chunk is not
  // compressed, the argument is part of `into`, so nothing is copied. For a delta, `into` must hold
  // its base on entry.
  StatusOr<bool> Read(const ChunkEntry& chunk, ChunkSource source,
                      absl::FunctionRef<Status(MutableBytes)> read_stored, MutableBytes into);

 private:
  Status Decode(Codec codec, Bytes stored, MutableBytes into);

  // Each is created for the first chunk that needs it.
  std::optional<PlaneDecoder> planes_;
  std::optional<DeltaDecoder> deltas_;
  PooledBuffer encoded_;
};

}  // namespace tensorkeep
