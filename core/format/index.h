// The index at the end of a segment, which says where each of its chunks lies.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/base/hash.h"
#include "core/format/codec.h"
#include "core/tensor/nonfinite.h"

namespace tensorkeep {

struct ChunkEntry {
  // The checksum and size of the chunk's canonical bytes, before any compression.
  Hash checksum;
  uint32_t size;
  NonFinite non_finite;

  // The segment object that holds the bytes: the index's own, or an older one that it borrows from.
  Hash holder;
  uint32_t offset;
  uint32_t stored_size;
  Codec codec;
};

// All that is needed to find a segment's index and to trust it.
struct SegmentLocation {
  Hash object;
  uint32_t size;
  uint32_t index_size;
  Hash index_checksum;
};

struct SegmentIndex {
  static constexpr uint64_t kEntryBytes = 40;
  static constexpr uint64_t kFooterBytes = 40;

  // Returns the size of an index that borrows from no other object. Each borrowed object adds a
  // 16-byte id, but saves far more than that in data.
  static constexpr uint64_t EncodedSize(uint64_t chunk_count) {
    return chunk_count * kEntryBytes + kFooterBytes;
  }

  // `object` is the id of the segment that holds the index. Safe on untrusted input.
  static StatusOr<SegmentIndex> Decode(const Hash& object, Bytes encoded);
  std::string Encode(const Hash& object) const;

  // Decodes the index at the end of a whole segment, using its footer to find where it starts.
  static StatusOr<SegmentIndex> DecodeFromSegment(const Hash& object, Bytes segment);

  Hash checkpoint;
  uint32_t number;
  std::vector<ChunkEntry> chunks;
};

}  // namespace tensorkeep
