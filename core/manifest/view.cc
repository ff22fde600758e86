#include "core/manifest/view.h"

#include <algorithm>
#include <cstring>

#include "core/base/buffer_pool.h"
#include "core/manifest/parts.h"
#include "core/tensor/byte_order.h"
#include "core/tensor/dtype.h"

namespace tensorkeep {
namespace {

// The longest span of a blob that one box may cover. One fetch joins boxes up to twice this size.
constexpr uint64_t kMaxSpanBytes = 8 * kMiB;

// Applies the view's `conj` and `neg` flags to little-endian values, in place.
void ApplyFlags(const v1::View& view, MutableBytes values) {
  if (!view.conj() && !view.neg()) return;
  const DtypeInfo& info = InfoOf(view.dtype());
  for (size_t at = 0; at < values.size(); at += info.unit_bytes) {
    const MutableBytes value = values.subspan(at, info.unit_bytes);
    constexpr std::byte kSignBit{0x80};
    if (info.kind == DtypeInfo::Kind::kComplex) {
      if (view.neg()) value[value.size() / 2 - 1] ^= kSignBit;
      if (view.neg() != view.conj()) value.back() ^= kSignBit;
    } else if (info.kind == DtypeInfo::Kind::kFloat) {
      value.back() ^= kSignBit;
    } else {
      int borrow = 0;
      for (std::byte& byte : value) {
        const int difference = -std::to_integer<int>(byte) - borrow;
        byte = static_cast<std::byte>(difference & 0xFF);
        borrow = difference < 0 ? 1 : 0;
      }
    }
  }
}

// Collects boxes of strided views, and then reads their blobs once for all of them.
class StridedReads {
 public:
  // Queues a read into `into` of the box's units from `first` on. The view's flags are not applied.
  void Add(const v1::View& view, const Box& box, uint64_t first, MutableBytes into) {
    const uint64_t unit = InfoOf(view.dtype()).unit_bytes;
    for (const Box& piece : SplitRange(box, first, into.size() / unit)) {
      Split({&view, unit, StridesOf(view), RowMajorStrides(piece.shape)}, piece, piece, into);
      into = into.subspan(piece.count() * unit);
    }
  }

  Status Run(const Source& source) {
    std::ranges::sort(copies_, {},
                      [](const Copy& copy) { return std::pair(copy.view->blob(), copy.begin); });
    for (auto copy = copies_.begin(); copy != copies_.end();) {
      const uint32_t blob = copy->view->blob();
      // The blob's dtype, and so its unit, may differ from the view's.
      const uint64_t blob_unit = InfoOf(BlobAt(source.manifest(), blob).dtype()).unit_bytes;
      const uint64_t begin = RoundDown(copy->begin, blob_unit);
      uint64_t end = copy->end;
      auto last = std::next(copy);
      for (; last != copies_.end() && last->view->blob() == blob && last->begin <= end + kMiB &&
             last->end - begin <= 2 * kMaxSpanBytes;
           ++last)
        end = std::max(end, last->end);
      const PooledBuffer fetched(RoundUp(end, blob_unit) - begin);
      TK_RETURN_IF_ERROR(
          source.ReadOne({.blob = blob, .offset = begin}, fetched.bytes(), kCanonicalOrder));
      for (; copy != last; ++copy)
        Scatter(*copy, 0, &fetched.bytes()[copy->begin - begin], copy->out);
    }
    return OkStatus();
  }

 private:
  // A box that lies within bytes [begin, end) of its blob.
  struct Copy {
    const v1::View* view;
    uint64_t unit;
    Dims strides;
    Dims out_strides;
    Dims shape;
    uint64_t begin;
    uint64_t end;
    std::byte* out;
  };

  // Queues copies for `box`, halving it until each half spans at most kMaxSpanBytes. `into` holds
  // `outer` in row-major order.
  void Split(Copy copy, const Box& box, const Box& outer, MutableBytes into) {
    uint64_t first = copy.view->offset();
    uint64_t span = 1;
    size_t widest = 0;
    const auto reach = [&](size_t d) { return (box.shape[d] - 1) * copy.strides[d]; };
    for (size_t d = 0; d < box.rank(); ++d) {
      first += box.offset[d] * copy.strides[d];
      span += reach(d);
      if (reach(d) > reach(widest)) widest = d;
    }
    if (span * copy.unit > kMaxSpanBytes) {
      Box low = box;
      Box high = box;
      low.shape[widest] /= 2;
      high.offset[widest] += low.shape[widest];
      high.shape[widest] -= low.shape[widest];
      Split(copy, low, outer, into);
      Split(std::move(copy), high, outer, into);
      return;
    }
    copy.shape = box.shape;
    copy.begin = first * copy.unit;
    copy.end = (first + span) * copy.unit;
    copy.out = &into[PositionWithin(outer, box) * copy.unit];
    copies_.push_back(std::move(copy));
  }

  static void Scatter(const Copy& copy, size_t d, const std::byte* in, std::byte* out) {
    if (d == copy.shape.size()) {
      std::memcpy(out, in, copy.unit);
    } else if (d + 1 == copy.shape.size() && copy.strides[d] == 1) {
      std::memcpy(out, in, copy.shape[d] * copy.unit);
    } else {
      for (uint64_t i = 0; i < copy.shape[d]; ++i)
        Scatter(copy, d + 1, in + i * copy.strides[d] * copy.unit,
                out + i * copy.out_strides[d] * copy.unit);
    }
  }

  std::vector<Copy> copies_;
};

// A strided view, as one part that holds its logical little-endian values.
class StridedPart final : public Parts {
 public:
  StridedPart(const Source& source, const v1::View& view, Box box)
      : source_(source), view_(view), box_(std::move(box)) {}

  std::vector<Part> Find(const Box& /*units*/) override { return {{0, box_}}; }

  Status Read(uint64_t /*id*/, uint64_t offset, MutableBytes into) override {
    StridedReads reads;
    reads.Add(view_, box_, offset / InfoOf(view_.dtype()).unit_bytes, into);
    TK_RETURN_IF_ERROR(reads.Run(source_));
    ApplyFlags(view_, into);
    return OkStatus();
  }

 private:
  const Source& source_;
  const v1::View& view_;
  const Box box_;
};

// Whether the view is a contiguous range of its blob, with the same dtype and no flags.
bool IsPlainRun(const v1::View& view, const v1::Blob& blob) {
  if (view.dtype() != blob.dtype() || view.conj() || view.neg()) return false;
  const Dims shape = ToDims(view.shape());
  const Dims dense = RowMajorStrides(shape);
  const Dims strides = StridesOf(view);
  for (size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] > 1 && strides[d] != dense[d]) return false;
  }
  return true;
}

}  // namespace

bool IsAlias(const v1::View& view, const v1::Blob& blob) {
  return view.offset() == 0 && std::ranges::equal(view.shape(), blob.shape()) &&
         IsPlainRun(view, blob);
}

Dims StridesOf(const v1::View& view) {
  return view.strides().empty() ? RowMajorStrides(ToDims(view.shape())) : ToDims(view.strides());
}

bool CanNegate(v1::Dtype dtype) {
  const DtypeInfo& info = InfoOf(dtype);
  return info.kind == DtypeInfo::Kind::kSigned || (info.format && info.format->bytes() > 1);
}

StatusOr<Region> Resolve(const v1::Manifest& manifest, const EntrySelection& from,
                         std::optional<uint64_t> size) {
  if (from.entry.view == nullptr) {
    return Resolve(manifest, Selection{from.entry.blob, from.box, from.dtype, from.offset}, size);
  }
  v1::Manifest materialized;
  v1::Blob& blob = *materialized.add_blobs();
  blob.set_name(from.entry.view->name());
  blob.set_dtype(from.entry.dtype);
  *blob.mutable_shape() = from.entry.view->shape();
  return Resolve(materialized, Selection{0, from.box, from.dtype, from.offset}, size);
}

std::optional<Selection> AsSelectionOfBlob(const v1::Manifest& manifest,
                                           const EntrySelection& from) {
  const v1::View* view = from.entry.view;
  const v1::Blob& blob = BlobAt(manifest, from.entry.blob);
  if (view == nullptr || IsAlias(*view, blob))
    return Selection{from.entry.blob, from.box, from.dtype, from.offset};
  const DtypeInfo* dtype =
      FindDtype(from.dtype == v1::DTYPE_UNSPECIFIED ? view->dtype() : from.dtype);
  if (from.box || dtype == nullptr || !IsPlainRun(*view, blob)) return std::nullopt;
  return Selection{from.entry.blob, std::nullopt, from.dtype,
                   view->offset() * dtype->unit_bytes + from.offset};
}

Status ReadEntries(const Source& source, std::span<const EntryFill> fills, v1::ByteOrder order,
                   std::vector<Fill> direct) {
  TK_RETURN_IF_ERROR(CheckByteOrder(order));
  direct.reserve(direct.size() + fills.size());
  StridedReads reads;
  std::vector<std::pair<const v1::View*, MutableBytes>> strided;
  for (const auto& [from, into] : fills) {
    const v1::View* view = from.entry.view;
    const v1::Blob& blob = BlobAt(source.manifest(), from.entry.blob);
    if (view == nullptr || IsAlias(*view, blob)) {
      direct.push_back({{from.entry.blob, from.box, from.dtype, from.offset}, into});
      continue;
    }
    TK_ASSIGN_OR_RETURN(const Region region, Resolve(source.manifest(), from, into.size()));
    if (into.empty()) continue;
    if (std::optional<Selection> run = AsSelectionOfBlob(source.manifest(), from)) {
      direct.push_back({*std::move(run), into});
    } else if (region.dtype == view->dtype()) {
      reads.Add(*view, region.units, region.first, into);
      strided.emplace_back(view, into);
    } else {
      StridedPart part(source, *view, region.units);
      TK_RETURN_IF_ERROR(ReadRegion(part, {view->dtype(), kCanonicalOrder}, region, order, into));
    }
  }
  TK_RETURN_IF_ERROR(reads.Run(source));
  for (const auto& [view, values] : strided) {
    ApplyFlags(*view, values);
    ConvertOrder(view->dtype(), kCanonicalOrder, order, values);
  }
  return source.Read(direct, order);
}

}  // namespace tensorkeep
