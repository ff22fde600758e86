#include "core/view.h"

#include <algorithm>
#include <cstring>

#include "core/buffer_pool.h"
#include "core/byte_order.h"
#include "core/dtype.h"
#include "core/parts.h"

namespace tensorkeep {
namespace {

// The most of a blob that is fetched at once.
constexpr uint64_t kMaxSpanBytes = 16 * kMiB;

// Turns stored little-endian values into a view's own.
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

// A strided view, as one part that holds its logical little-endian values.
class StridedPart final : public Parts {
 public:
  StridedPart(const Source& source, const v1::View& view, Box box)
      : source_(source),
        view_(view),
        box_(std::move(box)),
        strides_(StridesOf(view)),
        unit_(InfoOf(view.dtype()).unit_bytes) {}

  std::vector<Part> Find(const Box& /*units*/) override { return {{0, box_}}; }

  Status Read(uint64_t /*id*/, uint64_t offset, MutableBytes into) override {
    MutableBytes rest = into;
    for (const Box& piece : SplitRange(box_, offset / unit_, into.size() / unit_)) {
      TK_RETURN_IF_ERROR(Copy(piece, piece, rest));
      rest = rest.subspan(piece.count() * unit_);
    }
    ApplyFlags(view_, into);
    return OkStatus();
  }

 private:
  // Copies `box` to its place in `into`, which holds `outer` row-major.
  Status Copy(const Box& box, const Box& outer, MutableBytes into) const {
    uint64_t first = view_.offset();
    uint64_t span = 1;
    size_t widest = 0;
    const auto reach = [&](size_t d) { return (box.shape[d] - 1) * strides_[d]; };
    for (size_t d = 0; d < box.rank(); ++d) {
      first += box.offset[d] * strides_[d];
      span += reach(d);
      if (reach(d) > reach(widest)) widest = d;
    }
    if (span * unit_ > kMaxSpanBytes) {
      Box low = box;
      Box high = box;
      low.shape[widest] /= 2;
      high.offset[widest] += low.shape[widest];
      high.shape[widest] -= low.shape[widest];
      TK_RETURN_IF_ERROR(Copy(low, outer, into));
      return Copy(high, outer, into);
    }

    // The blob's units need not be the view's.
    const uint64_t blob_unit = InfoOf(BlobAt(source_.manifest(), view_.blob()).dtype()).unit_bytes;
    const uint64_t begin = RoundDown(first * unit_, blob_unit);
    const PooledBuffer fetched(RoundUp((first + span) * unit_, blob_unit) - begin);
    TK_RETURN_IF_ERROR(
        source_.ReadOne({.blob = view_.blob(), .offset = begin}, fetched.bytes(), kCanonicalOrder));
    Scatter(box, RowMajorStrides(outer.shape), 0, &fetched.bytes()[first * unit_ - begin],
            &into[PositionWithin(outer, box) * unit_]);
    return OkStatus();
  }

  void Scatter(const Box& box, const Dims& out_strides, size_t d, const std::byte* in,
               std::byte* out) const {
    if (d == box.rank()) {
      std::memcpy(out, in, unit_);
    } else if (d + 1 == box.rank() && strides_[d] == 1) {
      std::memcpy(out, in, box.shape[d] * unit_);
    } else {
      for (uint64_t i = 0; i < box.shape[d]; ++i) {
        Scatter(box, out_strides, d + 1, in + i * strides_[d] * unit_,
                out + i * out_strides[d] * unit_);
      }
    }
  }

  const Source& source_;
  const v1::View& view_;
  const Box box_;
  const Dims strides_;
  const uint64_t unit_;
};

// Whether the view is one run of its blob, with the values as they are stored.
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

Status ReadEntries(const Source& source, std::span<const EntryFill> fills, v1::ByteOrder order) {
  TK_RETURN_IF_ERROR(CheckByteOrder(order));
  std::vector<Fill> direct;
  for (const auto& [from, into] : fills) {
    const v1::View* view = from.entry.view;
    const v1::Blob& blob = BlobAt(source.manifest(), from.entry.blob);
    if (view == nullptr || IsAlias(*view, blob)) {
      direct.push_back({{from.entry.blob, from.box, from.dtype, from.offset}, into});
      continue;
    }
    TK_ASSIGN_OR_RETURN(const Region region, Resolve(source.manifest(), from, into.size()));
    if (into.empty()) continue;
    if (!from.box && IsPlainRun(*view, blob)) {
      const uint64_t start = view->offset() * InfoOf(region.dtype).unit_bytes;
      direct.push_back({{from.entry.blob, std::nullopt, from.dtype, start + from.offset}, into});
    } else {
      StridedPart part(source, *view, region.units);
      TK_RETURN_IF_ERROR(ReadRegion(part, {view->dtype(), kCanonicalOrder}, region, order, into));
    }
  }
  return source.Read(direct, order);
}

}  // namespace tensorkeep
