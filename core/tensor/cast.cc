#include "core/tensor/cast.h"

#include <algorithm>
#include <array>
#include <bit>

#include "core/tensor/dtype.h"
#include "core/tensor/kernels/kernels.h"

namespace tensorkeep {
namespace {

constexpr uint32_t kFloatSign = 0x8000'0000;
constexpr uint32_t kFloatInfinity = 0x7F80'0000;
constexpr uint32_t kFloatQuietNan = 0x7FC0'0000;
constexpr int kFloatMantissaBits = 23;
constexpr uint32_t kFloatMantissa = (1U << kFloatMantissaBits) - 1;
constexpr int kFloatBias = 127;

// Converts between the bits of float32 and those of a format with a shorter exponent.
class SmallFloat {
 public:
  explicit SmallFloat(const FloatFormat& format)
      : format_(format),
        sign_(1U << (format.exponent_bits + format.mantissa_bits)),
        top_exponent_((sign_ - 1) >> format.mantissa_bits << format.mantissa_bits),
        shift_(kFloatMantissaBits - format.mantissa_bits),
        rebias_(static_cast<uint32_t>(kFloatBias - format.bias) << kFloatMantissaBits),
        least_subnormal_(std::bit_cast<float>(
            rebias_ - (static_cast<uint32_t>(format.mantissa_bits - 1) << kFloatMantissaBits))) {}

  uint32_t Widen(uint32_t bits) const {
    const uint32_t magnitude = bits & (sign_ - 1);
    const uint32_t sign = (bits & sign_) != 0 ? kFloatSign : 0;
    switch (format_.specials) {
      case FloatFormat::Specials::kIeee:
        if (magnitude == top_exponent_) return sign | kFloatInfinity;
        if (magnitude > top_exponent_) return sign | kFloatQuietNan | magnitude << shift_;
        break;
      case FloatFormat::Specials::kAllOnesIsNan:
        if (magnitude == sign_ - 1) return sign | kFloatQuietNan;
        break;
      case FloatFormat::Specials::kNegativeZeroIsNan:
        if (bits == sign_) return kFloatQuietNan;
        break;
    }
    if (magnitude >> format_.mantissa_bits != 0) return sign | ((magnitude << shift_) + rebias_);
    return sign | std::bit_cast<uint32_t>(static_cast<float>(magnitude) * least_subnormal_);
  }

  uint32_t Narrow(uint32_t bits) const {
    const uint32_t sign = (bits & kFloatSign) != 0 ? sign_ : 0;
    const bool nan = (bits & ~kFloatSign) > kFloatInfinity;
    const uint32_t rounded = Round(bits & ~kFloatSign);
    switch (format_.specials) {
      case FloatFormat::Specials::kAllOnesIsNan:  // Saturates.
        return sign | (nan ? sign_ - 1 : std::min(rounded, sign_ - 2));
      case FloatFormat::Specials::kNegativeZeroIsNan:  // Overflows into NaN.
        if (rounded >= sign_) return sign_;
        return rounded == 0 ? 0 : sign | rounded;
      case FloatFormat::Specials::kIeee:
        break;
    }
    if (nan) return sign | (((bits | kFloatQuietNan) >> shift_) & (sign_ - 1));
    return sign | std::min(rounded, top_exponent_);
  }

 private:
  // Rounds to nearest even, as if the format's exponent had no upper limit.
  uint32_t Round(uint32_t magnitude) const {
    const int exponent =
        static_cast<int>(magnitude >> kFloatMantissaBits) - kFloatBias + format_.bias;
    const bool normal = exponent > 0;
    const uint32_t value =
        normal ? magnitude - rebias_ : (magnitude & kFloatMantissa) + kFloatMantissa + 1;
    const int shift = normal ? shift_ : std::min(shift_ + 1 - exponent, 31);
    return (value + (1U << (shift - 1)) - 1 + (value >> shift & 1)) >> shift;
  }

  FloatFormat format_;
  uint32_t sign_;
  uint32_t top_exponent_;
  int shift_;
  uint32_t rebias_;
  float least_subnormal_;
};

template <typename From, typename To, typename Convert>
void Transform(const std::byte* in, size_t count, std::byte* out, Convert convert) {
  for (size_t i = 0; i < count; ++i) {
    const From from = LoadLittle<From>(in + i * sizeof(From));
    StoreLittle(static_cast<To>(convert(from)), out + i * sizeof(To));
  }
}

void ToFloat32(const FloatFormat& from, const std::byte* in, size_t count, std::byte* out) {
  if (from.bytes() == 8) {
    Transform<uint64_t, uint32_t>(in, count, out, [](uint64_t bits) {
      return std::bit_cast<uint32_t>(static_cast<float>(std::bit_cast<double>(bits)));
    });
  } else if (from.bytes() == 4) {
    std::copy_n(in, count * 4, out);
  } else if (from.bias == kFloatBias) {
    BestKernels().bfloat16_to_float32(in, count, out);
  } else {
    const auto widen = [small = SmallFloat(from)](uint32_t bits) { return small.Widen(bits); };
    if (from.bytes() == 2) Transform<uint16_t, uint32_t>(in, count, out, widen);
    if (from.bytes() == 1) Transform<uint8_t, uint32_t>(in, count, out, widen);
  }
}

void FromFloat32(const FloatFormat& to, const std::byte* in, size_t count, std::byte* out) {
  if (to.bytes() == 8) {
    Transform<uint32_t, uint64_t>(in, count, out, [](uint32_t bits) {
      return std::bit_cast<uint64_t>(double{std::bit_cast<float>(bits)});
    });
  } else if (to.bytes() == 4) {
    std::copy_n(in, count * 4, out);
  } else if (to.bias == kFloatBias) {
    BestKernels().float32_to_bfloat16(in, count, out);
  } else {
    const auto narrow = [small = SmallFloat(to)](uint32_t bits) { return small.Narrow(bits); };
    if (to.bytes() == 2) Transform<uint32_t, uint16_t>(in, count, out, narrow);
    if (to.bytes() == 1) Transform<uint32_t, uint8_t>(in, count, out, narrow);
  }
}

}  // namespace

bool IsCastable(v1::Dtype dtype) {
  const DtypeInfo* info = FindDtype(dtype);
  return info != nullptr && info->kind == DtypeInfo::Kind::kFloat && info->format->has_sign;
}

void Cast(v1::Dtype from, Bytes in, v1::Dtype to, MutableBytes out) {
  if (from == to) {
    CopyBytes(in, out);
    return;
  }
  const FloatFormat& from_format = *InfoOf(from).format;
  const FloatFormat& to_format = *InfoOf(to).format;
  const size_t total = in.size() / from_format.bytes();

  constexpr size_t kBatch = 4096;
  std::array<std::byte, kBatch * sizeof(float)> floats;
  for (size_t done = 0; done < total; done += kBatch) {
    const size_t count = std::min(kBatch, total - done);
    ToFloat32(from_format, &in[done * from_format.bytes()], count, floats.data());
    FromFloat32(to_format, floats.data(), count, &out[done * to_format.bytes()]);
  }
}

}  // namespace tensorkeep
