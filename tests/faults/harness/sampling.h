// Which of a long test's cases a quick run takes. `./dev` derives the seed from the commit's hash,
// so that over many commits every case is run.
#pragma once

#include <cstdint>

namespace tensorkeep {

// $TENSORKEEP_SEED, or 0.
uint64_t RunSeed();

// One case in this many is run: $TENSORKEEP_STRIDE, or 1.
int Stride();

// The number of the first case to run, which is less than the stride.
inline int FirstCase() { return static_cast<int>(RunSeed() % Stride()); }

inline bool IsSampled(int number) { return number % Stride() == FirstCase(); }

}  // namespace tensorkeep
