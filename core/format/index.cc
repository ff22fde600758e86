#include "core/format/index.h"

#include <map>

#include "core/base/limits.h"
#include "core/format/objects.h"

namespace tensorkeep {
namespace {

constexpr std::string_view kSegmentMagic = "TKSEGMNT";

}  // namespace

std::string SegmentIndex::Encode(const Hash& object) const {
  std::string encoded;
  std::string borrowed;
  std::map<Hash, uint16_t> holders = {{object, 0}};
  for (const ChunkEntry& chunk : chunks) {
    const auto [holder, is_new] = holders.emplace(chunk.holder, holders.size());
    if (is_new) borrowed += chunk.holder.Encode();
    encoded += chunk.checksum.Encode();
    AppendLittle(chunk.size, encoded);
    AppendLittle(static_cast<uint32_t>(chunk.non_finite.nan), encoded);
    AppendLittle(static_cast<uint32_t>(chunk.non_finite.inf), encoded);
    AppendLittle(chunk.offset, encoded);
    AppendLittle(chunk.stored_size, encoded);
    AppendLittle(holder->second, encoded);
    AppendLittle(static_cast<uint16_t>(chunk.codec), encoded);
  }
  encoded += borrowed;
  encoded += checkpoint.Encode();
  AppendLittle(number, encoded);
  AppendLittle(static_cast<uint32_t>(chunks.size()), encoded);
  AppendLittle(static_cast<uint32_t>(holders.size() - 1), encoded);
  AppendSignature(kSegmentMagic, encoded);
  return encoded;
}

StatusOr<SegmentIndex> SegmentIndex::Decode(const Hash& object, Bytes encoded) {
  if (encoded.size() < kFooterBytes) return Damaged("it has no footer");
  ByteReader footer(encoded.last(kFooterBytes));
  SegmentIndex index{.checkpoint = TakeHash(footer), .number = footer.TakeLittle<uint32_t>()};
  const uint64_t chunk_count = footer.TakeLittle<uint32_t>();
  const uint64_t borrowed_count = footer.TakeLittle<uint32_t>();
  TK_RETURN_IF_ERROR(TakeSignature(kSegmentMagic, footer).status());
  if (encoded.size() != EncodedSize(chunk_count) + borrowed_count * Hash::kSize) {
    return Damaged("its size does not match its footer");
  }

  ByteReader reader(encoded);
  ByteReader entries(reader.Take(chunk_count * kEntryBytes));
  std::vector<Hash> holders = {object};
  for (uint64_t i = 0; i < borrowed_count; ++i) holders.push_back(TakeHash(reader));

  index.chunks.resize(chunk_count);
  for (ChunkEntry& chunk : index.chunks) {
    chunk.checksum = TakeHash(entries);
    chunk.size = entries.TakeLittle<uint32_t>();
    chunk.non_finite.nan = entries.TakeLittle<uint32_t>();
    chunk.non_finite.inf = entries.TakeLittle<uint32_t>();
    chunk.offset = entries.TakeLittle<uint32_t>();
    chunk.stored_size = entries.TakeLittle<uint32_t>();
    const auto holder = entries.TakeLittle<uint16_t>();
    const auto codec = entries.TakeLittle<uint16_t>();
    if (holder >= holders.size() || codec > static_cast<uint16_t>(Codec::kPlanes) ||
        chunk.size > kMaxChunkBytes || chunk.stored_size > chunk.size) {
      return Damaged("an entry is malformed");
    }
    chunk.holder = holders[holder];
    chunk.codec = static_cast<Codec>(codec);
  }
  return index;
}

StatusOr<SegmentIndex> SegmentIndex::DecodeFromSegment(const Hash& object, Bytes segment) {
  ByteReader footer(segment.last(std::min<uint64_t>(segment.size(), kFooterBytes)));
  footer.Take(Hash::kSize + sizeof(uint32_t));
  const uint64_t chunk_count = footer.TakeLittle<uint32_t>();
  const uint64_t size = EncodedSize(chunk_count) + footer.TakeLittle<uint32_t>() * Hash::kSize;
  return Decode(object, segment.last(std::min<uint64_t>(segment.size(), size)));
}

}  // namespace tensorkeep
