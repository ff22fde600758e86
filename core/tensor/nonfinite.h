// Counting NaN and Inf.
#pragma once

#include <cstdint>

#include "core/base/bytes.h"
#include "tensorkeep/v1/manifest.pb.h"

namespace tensorkeep {

struct NonFinite {
  uint64_t nan = 0;
  uint64_t inf = 0;

  NonFinite& operator+=(const NonFinite& other) {
    nan += other.nan;
    inf += other.inf;
    return *this;
  }
  bool operator==(const NonFinite&) const = default;
};

// Counts the NaNs and infinities among little-endian values. The two parts of a complex number
// count separately. Packed and quantized types always count as finite.
NonFinite CountNonFinite(v1::Dtype dtype, Bytes values);

}  // namespace tensorkeep
