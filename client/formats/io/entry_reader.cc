#include "client/formats/io/entry_reader.h"

#include "client/formats/io/reader.h"
#include "core/base/buffer_pool.h"
#include "core/tensor/byte_order.h"
#include "core/tensor/dtype.h"

namespace tensorkeep::formats {
namespace {

constexpr uint64_t kTileBytes = 8 * kMiB;

// Halves the box along the dimension that spans the most of the blob, until each tile fits
// kTileBytes.
void SplitIntoTiles(const Box& box, const Dims& strides, uint64_t unit, std::vector<Box>& tiles) {
  if (box.count() * unit <= kTileBytes) {
    tiles.push_back(box);
    return;
  }
  const auto reach = [&](size_t d) { return (box.shape[d] - 1) * (strides[d] + 1); };
  size_t widest = 0;
  for (size_t d = 1; d < box.rank(); ++d) {
    if (reach(d) > reach(widest)) widest = d;
  }
  Box half = box;
  half.shape[widest] /= 2;
  SplitIntoTiles(half, strides, unit, tiles);
  half.offset[widest] += half.shape[widest];
  half.shape[widest] = box.shape[widest] - half.shape[widest];
  SplitIntoTiles(half, strides, unit, tiles);
}

// The tiles as Parts. A window's runs within one tile are consecutive, so buffering them takes few
// reads.
class TileParts final : public Parts {
 public:
  TileParts(const Input& copy, const std::vector<Part>& tiles)
      : reader_(copy, "a tile"), tiles_(tiles) {}

  std::vector<Part> Find(const Box& /*units*/) override { return tiles_; }
  Status Read(uint64_t id, uint64_t offset, MutableBytes into) override {
    reader_.Seek(id + offset);
    reader_.Read(into);
    return reader_.status();
  }

 private:
  Reader reader_;
  const std::vector<Part>& tiles_;
};

}  // namespace

bool EntryReader::IsScattered(const Entry& entry) {
  if (entry.view == nullptr || entry.bytes <= 2 * kTileBytes) return false;
  const Dims strides = StridesOf(*entry.view);
  const uint64_t unit = InfoOf(entry.dtype).unit_bytes;
  uint64_t inner_reach = 0;
  for (size_t d = strides.size(); d-- > 0;) {
    const bool interleaves = entry.shape[d] > 1 && strides[d] != 0 && strides[d] < inner_reach;
    if (interleaves && inner_reach * unit > kTileBytes) return true;
    inner_reach += (entry.shape[d] - 1) * strides[d];
  }
  return false;
}

Status EntryReader::CopyTiles() const {
  const uint64_t unit = InfoOf(entry_.dtype).unit_bytes;
  std::vector<Box> boxes;
  SplitIntoTiles(Box::Whole(entry_.shape), StridesOf(*entry_.view), unit, boxes);
  TK_ASSIGN_OR_RETURN(std::unique_ptr<File> file, OpenTemporary(Os::Real()));
  const PooledBuffer buffer(kTileBytes);
  uint64_t end = 0;
  for (const Box& box : boxes) {
    const EntryFill fill = {{entry_, box}, buffer.bytes().first(box.count() * unit)};
    TK_RETURN_IF_ERROR(ReadEntries(source_, {&fill, 1}, kCanonicalOrder));
    TK_RETURN_IF_ERROR(file->WriteAt(end, fill.into));
    tiles_.push_back({end, box});
    end += fill.into.size();
  }
  copy_ = InputOf(std::move(file), end);
  return OkStatus();
}

Status EntryReader::Read(uint64_t offset, MutableBytes into, v1::ByteOrder order,
                         v1::Dtype dtype) const {
  const EntryFill fill = {{.entry = entry_, .dtype = dtype, .offset = offset}, into};
  if (!IsScattered(entry_)) return ReadEntries(source_, {&fill, 1}, order);
  TK_ASSIGN_OR_RETURN(const Region region, Resolve(source_.manifest(), fill.from, into.size()));
  std::call_once(once_, [this] { copied_ = CopyTiles(); });
  TK_RETURN_IF_ERROR(copied_);
  TileParts parts(*copy_, tiles_);
  return ReadRegion(parts, {entry_.dtype, kCanonicalOrder}, region, order, into);
}

}  // namespace tensorkeep::formats
