// Memory that Python names by its address.
#pragma once

#include <cstdint>
#include <tuple>
#include <utility>
#include <vector>

#include "core/base/bytes.h"
#include "core/base/hash.h"

namespace tensorkeep::python {

// Throws std::invalid_argument, which Python sees as ValueError, if there is no memory there.
MutableBytes MemoryAt(uintptr_t address, size_t size);

// Each is from an address, to an address, and of a size. A training job waits for this.
void CopyMemory(const std::vector<std::tuple<uintptr_t, uintptr_t, size_t>>& copies);

// A fingerprint of each range, which is an address and a size. A training job waits for this too.
std::vector<Hash> HashMemory(const std::vector<std::pair<uintptr_t, size_t>>& ranges);

}  // namespace tensorkeep::python
