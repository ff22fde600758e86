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

enum class Codec : uint8_t { kRaw = 0, kPlanes = 1 };

// For one thread.
class PlaneEncoder {
 public:
  PlaneEncoder();

  // Encodes a chunk of canonical bytes into `out`, which has its size and may be the same memory.
  // Empty, with `out` untouched, if that would not make it smaller.
  std::optional<uint64_t> Encode(v1::Dtype dtype, Bytes chunk, MutableBytes out);

 private:
  // The size in `out`, which is as large as the plane. Empty if coding is not worth it.
  std::optional<uint64_t> EncodePlane(Bytes plane, bool numbers, MutableBytes out);
  std::optional<uint64_t> Compress(int level, Bytes plane, MutableBytes out);

  std::unique_ptr<ZSTD_CCtx_s, size_t (*)(ZSTD_CCtx_s*)> zstd_;
  PooledBuffer planes_;
  PooledBuffer coded_;
};

// For one thread.
class PlaneDecoder {
 public:
  PlaneDecoder();

  // `chunk` has the size that was encoded. Any input is safe; DATA_LOSS if it is malformed.
  Status Decode(Bytes encoded, MutableBytes chunk);

 private:
  std::unique_ptr<ZSTD_DCtx_s, size_t (*)(ZSTD_DCtx_s*)> zstd_;
  PooledBuffer planes_;
};

}  // namespace tensorkeep
