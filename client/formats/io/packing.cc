#include "client/formats/io/packing.h"

#include <algorithm>
#include <array>
#include <bit>

#include "core/tensor/dtype.h"

namespace tensorkeep::formats {
namespace {

class SwappedComplexParts final : public Input {
 public:
  SwappedComplexParts(InputPtr numbers, size_t width)
      : Input(numbers->size()), numbers_(std::move(numbers)), width_(width) {}

  Status ReadAt(uint64_t offset, MutableBytes into) const override {
    TK_RETURN_IF_ERROR(numbers_->ReadAt(offset, into));
    for (size_t at = 0; at < into.size(); at += 2 * width_)
      std::ranges::swap_ranges(into.subspan(at, width_), into.subspan(at + width_, width_));
    return OkStatus();
  }

 private:
  const InputPtr numbers_;
  const size_t width_;
};

}  // namespace

size_t NumberBytes(v1::Dtype dtype) { return std::max<size_t>(1, InfoOf(dtype).fields[0].width); }

uint64_t Widen(v1::Dtype dtype, uint64_t bits) {
  const size_t unused = 64 - 8 * NumberBytes(dtype);
  if (InfoOf(dtype).kind != DtypeInfo::Kind::kSigned) return bits << unused >> unused;
  return static_cast<int64_t>(bits << unused) >> unused;
}

void AppendVarint(uint64_t number, std::string& to) {
  for (; number >= 0x80; number >>= 7) to += static_cast<char>(number | 0x80);
  to += static_cast<char>(number);
}

uint64_t VarintBytes(uint64_t number) { return DivideUp(std::bit_width(number | 1), 7); }

void Pack(const v1::Packing& packing, v1::Dtype dtype, Bytes units, std::string& to) {
  const size_t width = NumberBytes(dtype);
  for (size_t i = 0; i < units.size() / width; ++i) {
    const Bytes number = units.subspan((packing.imaginary_first() ? i ^ 1 : i) * width, width);
    to += packing.prefix();
    if (packing.varint()) {
      std::array<std::byte, sizeof(uint64_t)> bits{};
      CopyBytes(number, bits);
      AppendVarint(Widen(dtype, LoadLittle<uint64_t>(bits.data())), to);
    } else {
      to += AsText(number);
    }
  }
}

InputPtr SwapComplexParts(InputPtr numbers, v1::Dtype dtype) {
  return std::make_shared<SwappedComplexParts>(std::move(numbers), NumberBytes(dtype));
}

}  // namespace tensorkeep::formats
