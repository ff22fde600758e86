#include "core/format/chunk_encoder.h"

#include "core/base/limits.h"
#include "core/tensor/dtype.h"

namespace tensorkeep {

namespace {

// Tries the delta on a large chunk's two ends, which spares most of the work for unrelated values.
bool MayPay(DeltaEncoder& encoder, v1::Dtype dtype, const ChunkEncoder::Base& base, Bytes chunk,
            MutableBytes scratch) {
  const uint64_t sample = RoundDown(32 * kKiB, InfoOf(dtype).unit_bytes);
  if (chunk.size() < 8 * sample) return true;
  const MutableBytes room = scratch.first(sample * base.entry->stored_size / chunk.size());
  return encoder.Encode(dtype, base.bytes.first(sample), chunk.first(sample), room) ||
         encoder.Encode(dtype, base.bytes.last(sample), chunk.last(sample), room);
}

}  // namespace

ChunkEncoder::ChunkEncoder(bool compress) {
  if (compress) planes_.emplace();
}

ChunkEncoder::Encoded ChunkEncoder::EncodeAlone(v1::Dtype dtype, MutableBytes chunk,
                                                Bytes compressed) {
  if (planes_ && !compressed.empty()) {
    CopyBytes(compressed, chunk);
    return {Codec::kPlanes, static_cast<uint32_t>(compressed.size())};
  }
  const std::optional<uint64_t> size =
      planes_ ? planes_->Encode(dtype, chunk, chunk) : std::nullopt;
  return {size ? Codec::kPlanes : Codec::kRaw, static_cast<uint32_t>(size.value_or(chunk.size()))};
}

ChunkEncoder::Encoded ChunkEncoder::Encode(v1::Dtype dtype, MutableBytes chunk,
                                           const std::optional<Base>& base, Bytes compressed) {
  if (!base) return EncodeAlone(dtype, chunk, compressed);
  if (!deltas_) {
    deltas_.emplace();
    delta_ = PooledBuffer(kMaxChunkBytes);
  }
  if (!MayPay(*deltas_, dtype, *base, chunk, delta_.bytes()))
    return EncodeAlone(dtype, chunk, compressed);
  const uint32_t base_size = base->entry->stored_size;
  const std::optional<uint64_t> size =
      deltas_->Encode(dtype, base->bytes, chunk, delta_.bytes().first(base_size));
  if (!size) return EncodeAlone(dtype, chunk, compressed);

  // A chunk and its delta together determine the base. So if the delta is under half of the
  // compressed base, the chunk would take over half, and need not be compressed to find that out.
  const uint64_t cost = *size + SegmentIndex::kMostDeltaBytes;
  const bool is_surely_smaller = base->entry->codec == Codec::kPlanes && 2 * cost < base_size;
  if (!is_surely_smaller) {
    if (const Encoded alone = EncodeAlone(dtype, chunk, compressed); alone.size <= cost)
      return alone;
  }
  CopyBytes(delta_.bytes().first(*size), chunk);
  return {Codec::kDelta, static_cast<uint32_t>(*size)};
}

}  // namespace tensorkeep
