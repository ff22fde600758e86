// Lossless compression of one chunk, by byte planes.
//
// The mantissas of trained weights are noise, and their exponents take few values. So each byte
// position of the numbers becomes a plane of its own, and only the planes that shrink are coded.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "core/base/buffer_pool.h"
#include "core/base/status.h"
#include "tensorkeep/v1/manifest.pb.h"

struct ZSTD_CCtx_s;
struct ZSTD_DCtx_s;

namespace tensorkeep {

enum class Codec : uint8_t { kRaw = 0, kPlanes = 1, kDelta = 2 };

// How the codecs take bytes as words.
struct WordForm {
  static WordForm Of(v1::Dtype dtype);

  size_t width = 1;
  // The number of bits by which each word is rotated left before it is split.
  int rotation = 0;
  // Whether the words are like measurements, in which no sequence is likely to repeat.
  bool is_numeric = false;
};

// Compresses chunks. Not thread-safe.
class PlaneEncoder {
 public:
  PlaneEncoder();

  // Encodes a chunk of canonical bytes into `out`, which must be as large as the chunk and may be
  // the same memory. Returns the encoded size. If the chunk would not shrink, returns nullopt and
  // leaves `out` untouched.
  std::optional<uint64_t> Encode(const WordForm& form, Bytes chunk, MutableBytes out);
  std::optional<uint64_t> Encode(v1::Dtype dtype, Bytes chunk, MutableBytes out) {
    return Encode(WordForm::Of(dtype), chunk, out);
  }

 private:
  // Compresses a plane into `out`, which is as large as the plane. Returns the compressed size, or
  // nullopt if the plane is better left raw.
  std::optional<uint64_t> EncodePlane(Bytes plane, bool numbers, MutableBytes out);
  std::optional<uint64_t> Compress(int level, Bytes plane, MutableBytes out);

  std::unique_ptr<ZSTD_CCtx_s, size_t (*)(ZSTD_CCtx_s*)> zstd_;
  PooledBuffer planes_;
  PooledBuffer coded_;
};

// Decompresses what PlaneEncoder wrote. Not thread-safe.
class PlaneDecoder {
 public:
  PlaneDecoder();

  // Decodes into `chunk`, which must have the original size. Safe on untrusted input: returns
  // DATA_LOSS if it is malformed.
  Status Decode(Bytes encoded, MutableBytes chunk);

 private:
  std::unique_ptr<ZSTD_DCtx_s, size_t (*)(ZSTD_DCtx_s*)> zstd_;
  PooledBuffer planes_;
};

}  // namespace tensorkeep
