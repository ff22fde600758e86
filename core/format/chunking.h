// The one rule by which bytes are cut into chunks.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/base/bytes.h"

namespace tensorkeep {

// A run of `bytes` bytes, in chunks that all have `chunk_bytes` but the last.
struct Chunking {
  uint64_t bytes;
  uint32_t chunk_bytes;

  uint64_t count() const { return DivideUp(bytes, chunk_bytes); }
  // The chunk that holds this byte.
  uint64_t ChunkAt(uint64_t offset) const { return offset / chunk_bytes; }
  // For `count()`, that is the end of the run.
  uint64_t StartOf(uint64_t chunk) const { return std::min(chunk * chunk_bytes, bytes); }
  uint32_t SizeOf(uint64_t chunk) const { return StartOf(chunk + 1) - StartOf(chunk); }
};

}  // namespace tensorkeep
