// Counts what `new` allocates in the program that links it.
#pragma once

#include <cstdint>
#include <functional>

namespace tensorkeep::bench {

// Returns by how many bytes the heap rose above its level at the start, while `work` ran.
int64_t PeakHeapOf(const std::function<void()>& work);

}  // namespace tensorkeep::bench
