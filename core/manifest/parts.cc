#include "core/manifest/parts.h"

#include <algorithm>

#include "core/base/buffer_pool.h"
#include "core/tensor/byte_order.h"
#include "core/tensor/cast.h"
#include "core/tensor/dtype.h"

namespace tensorkeep {
namespace {

// Copies the units from position `first` of `box`.
Status Gather(Parts& parts, const Box& box, uint64_t first, uint64_t unit, MutableBytes into) {
  if (into.empty()) return OkStatus();
  const std::vector<Box> pieces = SplitRange(box, first, into.size() / unit);

  for (const Parts::Part& part : parts.Find(pieces.front())) {
    if (Intersect(part.units, box) == box && IsContiguousWithin(part.units, box)) {
      return parts.Read(part.id, (PositionWithin(part.units, box) + first) * unit, into);
    }
  }

  for (const Box& piece : pieces) {
    uint64_t found = 0;
    for (const Parts::Part& part : parts.Find(piece)) {
      const std::optional<Box> common = Intersect(part.units, piece);
      if (!common) continue;
      found += common->count();
      TK_RETURN_IF_ERROR(ForEachRun(
          *common, part.units, piece, [&](uint64_t in_part, uint64_t in_piece, uint64_t count) {
            return parts.Read(part.id, in_part * unit, into.subspan(in_piece * unit, count * unit));
          }));
    }
    if (found != piece.count())
      return Invalid("this source does not hold all of {}", piece.ToString());
    into = into.subspan(found * unit);
  }
  return OkStatus();
}

}  // namespace

Status ReadRegion(Parts& parts, Encoding held, const Region& region, v1::ByteOrder order,
                  MutableBytes into) {
  TK_RETURN_IF_ERROR(CheckHasOrder(held.dtype, held.order));
  TK_RETURN_IF_ERROR(CheckHasOrder(held.dtype, order));
  const uint64_t held_unit = InfoOf(held.dtype).unit_bytes;
  if (held.dtype == region.dtype) {
    TK_RETURN_IF_ERROR(Gather(parts, region.units, region.first, held_unit, into));
    ConvertOrder(held.dtype, held.order, order, into);
    return OkStatus();
  }

  const uint64_t unit = InfoOf(region.dtype).unit_bytes;
  const uint64_t batch = std::min(region.count, 4 * kMiB / held_unit);
  const PooledBuffer scratch(batch * held_unit);
  for (uint64_t done = 0; done < region.count; done += batch) {
    const uint64_t count = std::min(batch, region.count - done);
    const MutableBytes in = scratch.bytes().first(count * held_unit);
    const MutableBytes out = into.subspan(done * unit, count * unit);
    TK_RETURN_IF_ERROR(Gather(parts, region.units, region.first + done, held_unit, in));
    ConvertOrder(held.dtype, held.order, kCanonicalOrder, in);
    Cast(held.dtype, in, region.dtype, out);
    ConvertOrder(region.dtype, kCanonicalOrder, order, out);
  }
  return OkStatus();
}

}  // namespace tensorkeep
