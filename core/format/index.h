// The index at the end of a segment, which says where each of its chunks lies.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <absl/base/attributes.h>

#include "core/base/hash.h"
#include "core/format/codec.h"
#include "core/tensor/nonfinite.h"

namespace tensorkeep {

struct DeltaLink;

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
  // Set if, and only if, the codec is kDelta.
  std::shared_ptr<const DeltaLink> link;
};

// What the index says about a delta, beyond its entry.
struct DeltaLink {
  // The chunk that the delta is the difference from. It is never a delta itself, and its counts of
  // NaN and Inf are not kept.
  ChunkEntry base;
  // The checksum of the delta's stored bytes, by which they can be checked without the base.
  Hash stored_checksum;
  // How many saves in a row have stored a delta from this base, this one included, and the bytes
  // that they and the base have taken. These decide when a new base is cheaper.
  uint32_t delta_count = 0;
  uint64_t total_bytes = 0;
};

// Returns the chunk itself or, for a delta, its base.
inline const ChunkEntry& BaseOrSelf(const ChunkEntry& chunk ABSL_ATTRIBUTE_LIFETIME_BOUND) {
  return chunk.link ? chunk.link->base : chunk;
}

// All that is needed to find a segment's index and to trust it.
struct SegmentLocation {
  Hash object;
  uint32_t size;
  uint32_t index_size;
  Hash index_checksum;
};

struct SegmentIndex {
  static constexpr uint64_t kEntryBytes = 40;
  static constexpr uint64_t kLinkBytes = 56;
  static constexpr uint64_t kFooterBytes = 40;
  // The most that a delta adds to an index: its link, its base's id, and the count of links.
  static constexpr uint64_t kMostDeltaBytes = kLinkBytes + Hash::kSize + sizeof(uint32_t);

  // Returns the size of an index that has no delta, and borrows from no other object. Those add to
  // it, but save more than that in data.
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
