// Chooses the smallest form in which to store a chunk: raw, compressed, or as a delta.
#pragma once

#include <optional>

#include "core/format/delta.h"
#include "core/format/index.h"

namespace tensorkeep {

// Not thread-safe.
class ChunkEncoder {
 public:
  // A stored chunk of the same size, and its canonical bytes.
  struct Base {
    const ChunkEntry* entry;
    Bytes bytes;
  };

  struct Encoded {
    Codec codec;
    uint32_t size;
  };

  explicit ChunkEncoder(bool compress);

  // Replaces the front of `chunk`, which holds canonical bytes, by their stored form. A delta is
  // chosen only if it is smaller even with what it adds to the index. `compressed` is empty, or the
  // chunk as a PlaneEncoder has encoded it already.
  Encoded Encode(v1::Dtype dtype, MutableBytes chunk, const std::optional<Base>& base,
                 Bytes compressed = {});

 private:
  Encoded EncodeAlone(v1::Dtype dtype, MutableBytes chunk, Bytes compressed);

  std::optional<PlaneEncoder> planes_;
  // Both are created for the first chunk that has a base.
  std::optional<DeltaEncoder> deltas_;
  PooledBuffer delta_;
};

}  // namespace tensorkeep
