#include "core/manifest/parts.h"

#include <algorithm>

#include "core/base/buffer_pool.h"
#include "core/tensor/byte_order.h"
#include "core/tensor/cast.h"
#include "core/tensor/dtype.h"

namespace tensorkeep {

Status ForEachPartRun(absl::FunctionRef<std::vector<Parts::Part>(const Box&)> find,
                      const Region& region, absl::FunctionRef<Status(const PartRun&)> visit) {
  if (region.count == 0) return OkStatus();
  const uint64_t unit = InfoOf(region.dtype).unit_bytes;
  const Box& box = region.units;
  const std::vector<Box> pieces = SplitRange(box, region.first, region.count);
  for (const Parts::Part& part : find(pieces.front())) {
    if (Intersect(part.units, box) == box && IsContiguousWithin(part.units, box)) {
      const uint64_t first = PositionWithin(part.units, box) + region.first;
      return visit({part.id, first * unit, region.count * unit, 0});
    }
  }

  uint64_t done = 0;
  for (const Box& piece : pieces) {
    uint64_t found = 0;
    for (const Parts::Part& part : find(piece)) {
      const std::optional<Box> common = Intersect(part.units, piece);
      if (!common) continue;
      found += common->count();
      TK_RETURN_IF_ERROR(ForEachRun(
          *common, part.units, piece, [&](uint64_t in_part, uint64_t in_piece, uint64_t count) {
            return visit({part.id, in_part * unit, count * unit, (done + in_piece) * unit});
          }));
    }
    if (found != piece.count())
      return Invalid("this source does not hold all of {}", piece.ToString());
    done += found;
  }
  return OkStatus();
}

Status ReadAndConvert(absl::FunctionRef<Status(const Region&, MutableBytes)> read_held,
                      Encoding held, const Region& region, v1::ByteOrder order, MutableBytes into) {
  TK_RETURN_IF_ERROR(CheckDtypeSupportsOrder(held.dtype, held.order));
  TK_RETURN_IF_ERROR(CheckDtypeSupportsOrder(held.dtype, order));
  const uint64_t held_unit = InfoOf(held.dtype).unit_bytes;
  if (held.dtype == region.dtype) {
    TK_RETURN_IF_ERROR(read_held(region, into));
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
    TK_RETURN_IF_ERROR(
        read_held({region.blob, held.dtype, region.units, region.first + done, count}, in));
    ConvertOrder(held.dtype, held.order, kCanonicalOrder, in);
    Cast(held.dtype, in, region.dtype, out);
    ConvertOrder(region.dtype, kCanonicalOrder, order, out);
  }
  return OkStatus();
}

Status ReadRegion(Parts& parts, Encoding held, const Region& region, v1::ByteOrder order,
                  MutableBytes into) {
  const auto find = [&](const Box& units) { return parts.Find(units); };
  const auto gather = [&](const Region& wanted, MutableBytes out) {
    return ForEachPartRun(find, wanted, [&](const PartRun& run) {
      return parts.Read(run.part, run.offset, out.subspan(run.position, run.size));
    });
  };
  return ReadAndConvert(gather, held, region, order, into);
}

}  // namespace tensorkeep
