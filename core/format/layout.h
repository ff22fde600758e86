// A manifest together with everything that is derived from it, and its encoding as a stored object.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "core/format/digest.h"
#include "core/format/plan.h"
#include "core/format/remainder.h"
#include "core/format/shard_lookup.h"

namespace tensorkeep {

// Immutable, and safe to share between threads.
struct Layout {
  // Checks the manifest and derives the layout from it.
  static StatusOr<std::shared_ptr<const Layout>> Create(v1::Manifest manifest,
                                                        uint64_t segment_bytes);

  // Creates a layout from the bytes of a manifest object.
  static StatusOr<std::shared_ptr<const Layout>> Decode(Bytes object);

  std::string Encode() const;
  uint64_t EncodedSize() const;

  // Returns the space that a save takes without compression or reuse. Neither can make it larger.
  uint64_t MaxStoredBytes() const;

  // Returns about how much memory the layout takes.
  uint64_t MemoryBytes() const;

  Layout(const Layout&) = delete;
  Layout& operator=(const Layout&) = delete;

  const v1::Manifest manifest;
  const uint64_t segment_bytes;
  const Plan plan;
  const ShardLookup lookup;
  const DigestTerms digest;
  const RemainderTerms remainder;

 private:
  Layout(v1::Manifest checked, uint64_t bytes_per_segment);
};

}  // namespace tensorkeep
