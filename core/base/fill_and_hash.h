// Hashes memory as it is filled. hash.cc implements this, since only that file knows the library.
#pragma once

#include <span>

#include <absl/functional/function_ref.h>

#include "core/base/hash.h"
#include "core/base/status.h"

namespace tensorkeep {

// Has `fill_next` fill the places in order, a part at a time, and returns the hash of all of them.
// Each part is hashed while it is still in the CPU's cache, into which a whole chunk and its source
// would not fit.
StatusOr<Hash> FillAndHash(std::span<const MutableBytes> places,
                           absl::FunctionRef<Status(MutableBytes)> fill_next);

}  // namespace tensorkeep
