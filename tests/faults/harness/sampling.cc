#include "tests/faults/harness/sampling.h"

#include <cstdlib>

#include "core/base/quantity.h"

namespace tensorkeep {
namespace {

uint64_t NumberInVariable(const char* name, uint64_t absent) {
  const char* const text = std::getenv(name);
  return text == nullptr ? absent : ParseUnsigned(text).value();
}

}  // namespace

uint64_t RunSeed() { return NumberInVariable("TENSORKEEP_SEED", 0); }

int Stride() { return static_cast<int>(NumberInVariable("TENSORKEEP_STRIDE", 1)); }

}  // namespace tensorkeep
