#include "core/format/codec.h"

#include <algorithm>
#include <array>
#include <bit>

#define ZSTD_STATIC_LINKING_ONLY  // For ZSTD_c_literalCompressionMode.
#include <zstd.h>

#include "core/base/limits.h"
#include "core/tensor/dtype.h"
#include "core/tensor/kernels/kernels.h"

namespace tensorkeep {
namespace {

constexpr size_t kMaxPlanes = 8;

constexpr uint64_t CodedHeaderBytes(size_t width) { return 2 + width * sizeof(uint32_t); }

// Whether a sample of the plane is spread evenly over all byte values, as a mantissa is. This test
// is far quicker than a failed attempt to compress.
bool LooksLikeNoise(Bytes plane) {
  constexpr size_t kRuns = 64;
  constexpr size_t kRunBytes = 64;
  if (plane.size() < 4 * kRuns * kRunBytes) return false;
  std::array<uint32_t, 256> counts{};
  uint64_t equal_pairs = 0;
  for (size_t run = 0; run < kRuns; ++run) {
    for (const std::byte byte : plane.subspan(run * (plane.size() / kRuns), kRunBytes))
      equal_pairs += counts[std::to_integer<size_t>(byte)]++;
  }
  // Among uniform bytes, one pair in 256 is equal. Below one in 230, compression would save under
  // 1%.
  constexpr uint64_t kPairs = kRuns * kRunBytes * (kRuns * kRunBytes - 1) / 2;
  return equal_pairs < kPairs / 230;
}

}  // namespace

WordForm WordForm::Of(v1::Dtype dtype) {
  const DtypeInfo& info = InfoOf(dtype);
  const bool words = info.kind != DtypeInfo::Kind::kBlock && info.fields[0].count != 0;
  const size_t width = words ? info.fields[0].width : 1;
  // Moving the sign to the bottom leaves an 8-bit exponent alone in the top byte.
  const int rotation = width > 1 && info.format && info.format->exponent_bits == 8 ? 1 : 0;
  return {width, rotation, info.format.has_value()};
}

PlaneEncoder::PlaneEncoder()
    : zstd_(ZSTD_createCCtx(), ZSTD_freeCCtx), planes_(kMaxChunkBytes), coded_(kMaxChunkBytes) {
  ZSTD_CCtx_setParameter(zstd_.get(), ZSTD_c_literalCompressionMode, ZSTD_ps_enable);
}

std::optional<uint64_t> PlaneEncoder::Compress(int level, Bytes plane, MutableBytes out) {
  ZSTD_CCtx_reset(zstd_.get(), ZSTD_reset_session_only);
  ZSTD_CCtx_setParameter(zstd_.get(), ZSTD_c_compressionLevel, level);
  const size_t size =
      ZSTD_compress2(zstd_.get(), out.data(), out.size(), plane.data(), plane.size());
  // The usual error is that `out` is too small: the plane does not shrink.
  if (ZSTD_isError(size) != 0 || size >= plane.size()) return std::nullopt;
  return size;
}

std::optional<uint64_t> PlaneEncoder::EncodePlane(Bytes plane, bool numbers, MutableBytes out) {
  constexpr int kWithMatches = 1;
  if (!numbers) return Compress(kWithMatches, plane, out);
  if (LooksLikeNoise(plane)) return std::nullopt;

  // At its lowest level zstd looks for no matches, and is only a Huffman coder. On exponents that
  // is both faster and smaller. But Huffman coding spends at least one bit per byte, so a plane
  // that comes near that floor (a mask, a sparse tensor) is compressed again with matches.
  const std::optional<uint64_t> size = Compress(ZSTD_minCLevel(), plane, out);
  if (!size || *size >= plane.size() / 4) return size;
  const MutableBytes spare = out.subspan(*size);
  const std::optional<uint64_t> with_matches = Compress(kWithMatches, plane, spare);
  if (!with_matches || *with_matches >= *size) return size;
  CopyBytes(spare.first(*with_matches), out);
  return with_matches;
}

std::optional<uint64_t> PlaneEncoder::Encode(const WordForm& form, Bytes chunk, MutableBytes out) {
  const auto [width, rotation, is_numeric] = form;
  const size_t count = chunk.size() / width;
  BestKernels().split_planes(chunk.data(), count, width, rotation, planes_.bytes().data());

  std::array<Bytes, kMaxPlanes> planes;
  uint64_t total = CodedHeaderBytes(width);
  for (size_t k = 0; k < width; ++k) {
    planes[k] = planes_.bytes().subspan(k * count, count);
    const MutableBytes coded = coded_.bytes().subspan(k * count, count);
    if (const auto size = EncodePlane(planes[k], is_numeric, coded)) planes[k] = coded.first(*size);
    total += planes[k].size();
  }
  if (total >= chunk.size()) return std::nullopt;

  out[0] = static_cast<std::byte>(width);
  out[1] = static_cast<std::byte>(rotation);
  auto end = out.subspan(CodedHeaderBytes(width)).begin();
  for (size_t k = 0; k < width; ++k) {
    StoreLittle(static_cast<uint32_t>(planes[k].size()), &out[CodedHeaderBytes(k)]);
    end = std::copy(planes[k].begin(), planes[k].end(), end);
  }
  return total;
}

PlaneDecoder::PlaneDecoder() : zstd_(ZSTD_createDCtx(), ZSTD_freeDCtx), planes_(kMaxChunkBytes) {}

Status PlaneDecoder::Decode(Bytes encoded, MutableBytes chunk) {
  ByteReader reader(encoded);
  const size_t width = reader.TakeLittle<uint8_t>();
  const int rotation = reader.TakeLittle<uint8_t>();
  if (!std::has_single_bit(width) || width > kMaxPlanes || rotation > 1 ||
      chunk.size() % width != 0 || chunk.size() > kMaxChunkBytes) {
    return Damaged("its planes have a malformed header");
  }
  ByteReader sizes(reader.Take(width * sizeof(uint32_t)));
  const size_t count = chunk.size() / width;
  for (size_t k = 0; k < width; ++k) {
    const Bytes coded = reader.Take(sizes.TakeLittle<uint32_t>());
    std::byte* const plane = &planes_.bytes()[k * count];
    if (coded.size() == count) {
      std::copy(coded.begin(), coded.end(), plane);
    } else if (ZSTD_decompressDCtx(zstd_.get(), plane, count, coded.data(), coded.size()) !=
               count) {
      return Damaged("plane {} cannot be decompressed", k);
    }
  }
  BestKernels().join_planes(planes_.bytes().data(), count, width, rotation, chunk.data());
  return OkStatus();
}

}  // namespace tensorkeep
