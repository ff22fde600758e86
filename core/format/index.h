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
  // Of the canonical bytes, and their number.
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

  // Without the ids of borrowed objects, each of which saves far more than its 16 bytes.
  static constexpr uint64_t EncodedSize(uint64_t chunk_count) {
    return chunk_count * kEntryBytes + kFooterBytes;
  }

  // `object` is the id of the segment that the index ends. Any input is safe.
  static StatusOr<SegmentIndex> Decode(const Hash& object, Bytes encoded);
  std::string Encode(const Hash& object) const;

  // Finds the index at the end of a whole segment, by its footer alone.
  static StatusOr<SegmentIndex> AtEndOf(const Hash& object, Bytes segment);

  Hash checkpoint;
  uint32_t number;
  std::vector<ChunkEntry> chunks;
};

}  // namespace tensorkeep
