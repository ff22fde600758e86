// Checking that shards cover a tensor exactly once.
#pragma once

#include <cstddef>

#include <absl/functional/function_ref.h>

#include "core/base/status.h"
#include "core/tensor/box.h"

namespace tensorkeep {

// Returns an error unless the boxes `shard(0)` to `shard(count - 1)` cover `shape` exactly once.
// Each box must lie within `shape`. Takes time linear in `count`.
Status CheckTiling(DimsView shape, size_t count, absl::FunctionRef<Box(size_t)> shard);

}  // namespace tensorkeep
