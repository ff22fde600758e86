// Hashes memory as it is filled. hash.cc implements this, since only that file knows the library.
#pragma once

#include <absl/functional/function_ref.h>

#include "core/base/hash.h"
#include "core/base/status.h"

namespace tensorkeep {

// Has `fill_next` fill `into` from its start, a part at a time, and returns its hash. Each part is
// hashed while it is still in the CPU's cache, into which a whole chunk and its source would not
// fit.
StatusOr<Hash> FillAndHash(MutableBytes into, absl::FunctionRef<Status(MutableBytes)> fill_next);

}  // namespace tensorkeep
