#include "core/format/index.h"

#include <map>

#include "core/base/limits.h"
#include "core/format/objects.h"

namespace tensorkeep {

namespace {

constexpr std::string_view kSegmentMagic = "TKSEGMNT";
// An index without deltas keeps version 1.
constexpr uint32_t kVersionWithDeltas = 2;

// Numbers the objects that an index names, with its own as 0.
class HolderNumbers {
 public:
  explicit HolderNumbers(const Hash& own) : numbers_({{own, 0}}) {}

  void AppendExtent(const ChunkEntry& chunk, std::string& to) {
    const auto [holder, is_new] = numbers_.emplace(chunk.holder, numbers_.size());
    if (is_new) borrowed_ += chunk.holder.Encode();
    AppendLittle(chunk.offset, to);
    AppendLittle(chunk.stored_size, to);
    AppendLittle(holder->second, to);
    AppendLittle(static_cast<uint16_t>(chunk.codec), to);
  }

  const std::string& borrowed() const { return borrowed_; }

 private:
  std::map<Hash, uint16_t> numbers_;
  std::string borrowed_;
};

// The reverse of AppendExtent, for a chunk that has its size.
Status TakeExtent(ByteReader& reader, std::span<const Hash> holders, Codec last_allowed,
                  ChunkEntry& chunk) {
  chunk.offset = reader.TakeLittle<uint32_t>();
  chunk.stored_size = reader.TakeLittle<uint32_t>();
  const auto holder = reader.TakeLittle<uint16_t>();
  const auto codec = reader.TakeLittle<uint16_t>();
  if (!reader.ok() || holder >= holders.size() || codec > static_cast<uint16_t>(last_allowed) ||
      chunk.size > kMaxChunkBytes || chunk.stored_size > chunk.size) {
    return Damaged("an entry is malformed");
  }
  chunk.holder = holders[holder];
  chunk.codec = static_cast<Codec>(codec);
  return OkStatus();
}

Status TakeLink(ByteReader& links, std::span<const Hash> holders, ChunkEntry& chunk) {
  DeltaLink link = {.base = {.checksum = TakeHash(links), .size = chunk.size}};
  TK_RETURN_IF_ERROR(TakeExtent(links, holders, Codec::kPlanes, link.base));
  link.stored_checksum = TakeHash(links);
  link.delta_count = links.TakeLittle<uint32_t>();
  link.total_bytes = links.TakeLittle<uint64_t>();
  chunk.link = std::make_shared<const DeltaLink>(link);
  return OkStatus();
}

struct IndexFooter {
  // Reads the footer at the end of `bytes`, and any count of links before it.
  static StatusOr<IndexFooter> AtEndOf(Bytes bytes) {
    constexpr uint64_t kLongBytes = sizeof(uint32_t) + SegmentIndex::kFooterBytes;
    if (bytes.size() < SegmentIndex::kFooterBytes) return Damaged("it has no footer");
    ByteReader reader(bytes.last(SegmentIndex::kFooterBytes));
    IndexFooter footer = {TakeHash(reader), reader.TakeLittle<uint32_t>(),
                          reader.TakeLittle<uint32_t>(), reader.TakeLittle<uint32_t>()};
    TK_ASSIGN_OR_RETURN(const uint32_t version,
                        TakeSignature(kSegmentMagic, reader, kVersionWithDeltas));
    footer.index_size =
        SegmentIndex::EncodedSize(footer.chunk_count) + footer.borrowed_count * Hash::kSize;
    if (version == kVersionWithDeltas) {
      if (bytes.size() < kLongBytes) return Damaged("it has no count of links");
      footer.link_count = LoadLittle<uint32_t>(bytes.last(kLongBytes).data());
      footer.index_size += footer.link_count * SegmentIndex::kLinkBytes + sizeof(uint32_t);
    }
    return footer;
  }

  Hash checkpoint;
  uint32_t number;
  uint64_t chunk_count;
  uint64_t borrowed_count;
  uint64_t link_count = 0;
  uint64_t index_size = 0;
};

}  // namespace

std::string SegmentIndex::Encode(const Hash& object) const {
  std::string encoded;
  std::string links;
  HolderNumbers holders(object);
  for (const ChunkEntry& chunk : chunks) {
    encoded += chunk.checksum.Encode();
    AppendLittle(chunk.size, encoded);
    AppendLittle(static_cast<uint32_t>(chunk.non_finite.nan), encoded);
    AppendLittle(static_cast<uint32_t>(chunk.non_finite.inf), encoded);
    holders.AppendExtent(chunk, encoded);
    if (!chunk.link) continue;
    links += chunk.link->base.checksum.Encode();
    holders.AppendExtent(chunk.link->base, links);
    links += chunk.link->stored_checksum.Encode();
    AppendLittle(chunk.link->delta_count, links);
    AppendLittle(chunk.link->total_bytes, links);
  }
  encoded += links + holders.borrowed();
  if (!links.empty()) AppendLittle(static_cast<uint32_t>(links.size() / kLinkBytes), encoded);
  encoded += checkpoint.Encode();
  AppendLittle(number, encoded);
  AppendLittle(static_cast<uint32_t>(chunks.size()), encoded);
  AppendLittle(static_cast<uint32_t>(holders.borrowed().size() / Hash::kSize), encoded);
  AppendSignature(kSegmentMagic, encoded, links.empty() ? 1 : kVersionWithDeltas);
  return encoded;
}

StatusOr<SegmentIndex> SegmentIndex::Decode(const Hash& object, Bytes encoded) {
  TK_ASSIGN_OR_RETURN(const IndexFooter footer, IndexFooter::AtEndOf(encoded));
  if (encoded.size() != footer.index_size) return Damaged("its size does not match its footer");

  ByteReader reader(encoded);
  ByteReader entries(reader.Take(footer.chunk_count * kEntryBytes));
  ByteReader links(reader.Take(footer.link_count * kLinkBytes));
  std::vector<Hash> holders = {object};
  for (uint64_t i = 0; i < footer.borrowed_count; ++i) holders.push_back(TakeHash(reader));

  SegmentIndex index = {footer.checkpoint, footer.number};
  index.chunks.resize(footer.chunk_count);
  for (ChunkEntry& chunk : index.chunks) {
    chunk.checksum = TakeHash(entries);
    chunk.size = entries.TakeLittle<uint32_t>();
    chunk.non_finite.nan = entries.TakeLittle<uint32_t>();
    chunk.non_finite.inf = entries.TakeLittle<uint32_t>();
    TK_RETURN_IF_ERROR(TakeExtent(entries, holders, Codec::kDelta, chunk));
    if (chunk.codec == Codec::kDelta) TK_RETURN_IF_ERROR(TakeLink(links, holders, chunk));
  }
  if (!links.rest().empty()) return Damaged("it has more links than deltas");
  return index;
}

StatusOr<SegmentIndex> SegmentIndex::DecodeFromSegment(const Hash& object, Bytes segment) {
  TK_ASSIGN_OR_RETURN(const IndexFooter footer, IndexFooter::AtEndOf(segment));
  return Decode(object, segment.last(std::min<uint64_t>(segment.size(), footer.index_size)));
}

}  // namespace tensorkeep
