// The one rule by which bytes are cut into chunks.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/base/bytes.h"

namespace tensorkeep {

// Cuts `bytes` bytes into chunks of `chunk_bytes` each. The last chunk may be shorter.
struct Chunking {
  uint64_t bytes;
  uint32_t chunk_bytes;

  uint64_t count() const { return DivideUp(bytes, chunk_bytes); }
  // Returns the index of the chunk that holds the byte at `offset`.
  uint64_t ChunkAt(uint64_t offset) const { return offset / chunk_bytes; }
  // Returns the chunk's offset. StartOf(count()) is `bytes`.
  uint64_t StartOf(uint64_t chunk) const { return std::min(chunk * chunk_bytes, bytes); }
  uint32_t SizeOf(uint64_t chunk) const { return StartOf(chunk + 1) - StartOf(chunk); }
};

}  // namespace tensorkeep
