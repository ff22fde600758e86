#include "core/tensor/nonfinite.h"

#include "core/tensor/dtype.h"
#include "core/tensor/kernels/kernels.h"

namespace tensorkeep {

NonFinite CountNonFinite(v1::Dtype dtype, Bytes values) {
  const std::optional<FloatFormat>& format = InfoOf(dtype).format;
  if (!format) return {};
  const size_t width = format->bytes();
  const auto count = [&](uint64_t flip, uint64_t mask, uint64_t least) {
    return BestKernels().count_at_least(values.data(), values.size() / width, width, flip, mask,
                                        least);
  };

  const uint64_t magnitude = (uint64_t{1} << (format->exponent_bits + format->mantissa_bits)) - 1;
  switch (format->specials) {
    case FloatFormat::Specials::kAllOnesIsNan:
      return {.nan = count(0, magnitude, magnitude)};
    case FloatFormat::Specials::kNegativeZeroIsNan: {
      const uint64_t all_ones = 2 * magnitude + 1;
      return {.nan = count(magnitude, all_ones, all_ones)};
    }
    case FloatFormat::Specials::kIeee:
      break;
  }
  const uint64_t infinity = magnitude >> format->mantissa_bits << format->mantissa_bits;
  const uint64_t both = count(0, magnitude, infinity);
  const uint64_t nan = both == 0 ? 0 : count(0, magnitude, infinity + 1);
  return {.nan = nan, .inf = both - nan};
}

}  // namespace tensorkeep
