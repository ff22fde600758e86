// A chunk as its difference from another chunk of the same size.
//
// A training step changes few of the bfloat16 weights, and those by little. So a delta lists the
// gaps between the words that changed, and the steps by which they did, and compresses each list.
#pragma once

#include <optional>

#include "core/format/codec.h"

namespace tensorkeep {

// Not thread-safe.
class DeltaEncoder {
 public:
  DeltaEncoder();

  // Encodes the difference between two chunks of canonical bytes into `out`, and returns its size.
  // Returns nullopt if it does not fit, or if a quick sample suggests that it would not.
  std::optional<uint64_t> Encode(v1::Dtype dtype, Bytes before, Bytes after, MutableBytes out);

 private:
  // Compresses a list in place, if that shrinks it.
  Bytes Compress(size_t width, MutableBytes list);

  PlaneEncoder planes_;
  PooledBuffer gaps_;
  PooledBuffer steps_;
};

// Not thread-safe.
class DeltaDecoder {
 public:
  DeltaDecoder();

  // Turns the chunk that the delta was taken from into the later one, in place. Safe on untrusted
  // input: returns DATA_LOSS if it is malformed, and `chunk` may then be partly changed.
  Status Apply(Bytes delta, MutableBytes chunk);

 private:
  Status Expand(Bytes coded, MutableBytes list);

  PlaneDecoder planes_;
  PooledBuffer gaps_;
  PooledBuffer steps_;
};

}  // namespace tensorkeep
