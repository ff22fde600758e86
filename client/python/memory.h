// Memory that Python names by its address.
#pragma once

#include <cstdint>
#include <tuple>
#include <vector>

#include "core/bytes.h"

namespace tensorkeep::python {

inline MutableBytes MemoryAt(uintptr_t address, size_t size) {
  return {reinterpret_cast<std::byte*>(address), size};  // NOLINT(performance-no-int-to-ptr)
}

// Each is from an address, to an address, and of a size. A training job waits for this.
void CopyMemory(const std::vector<std::tuple<uintptr_t, uintptr_t, size_t>>& copies);

}  // namespace tensorkeep::python
