// Casts between real floating-point types, with PyTorch's results: ties round to even, and float64
// narrows by way of float32. A NaN stays a NaN; PyTorch's own bits for one vary with the CPU.
#pragma once

#include "core/base/bytes.h"
#include "tensorkeep/v1/manifest.pb.h"

namespace tensorkeep {

bool IsCastable(v1::Dtype dtype);

// Casts the little-endian values of `in` into `out`. Both dtypes must be castable, and both spans
// must hold the same number of values.
void Cast(v1::Dtype from, Bytes in, v1::Dtype to, MutableBytes out);

}  // namespace tensorkeep
