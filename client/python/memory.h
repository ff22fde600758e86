// Memory that Python names by its address.
#pragma once

#include <cstdint>
#include <tuple>
#include <utility>
#include <vector>

#include "core/base/bytes.h"
#include "core/base/hash.h"

namespace tensorkeep::python {

// Returns the span at `address`. Throws std::invalid_argument, which Python sees as ValueError, if
// the address is null and the size is not zero.
MutableBytes MemoryAt(uintptr_t address, size_t size);

// Carries out (source address, target address, size) copies. Uses several threads, because the
// training job is blocked meanwhile.
void CopyMemory(const std::vector<std::tuple<uintptr_t, uintptr_t, size_t>>& copies);

// Returns a fingerprint of each (address, size) range. Uses several threads, like CopyMemory.
std::vector<Hash> HashMemory(const std::vector<std::pair<uintptr_t, size_t>>& ranges);

}  // namespace tensorkeep::python
