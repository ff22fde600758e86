// Runs tasks on several threads.
#pragma once

#include <cstddef>
#include <stop_token>

#include <absl/functional/function_ref.h>

#include "core/base/status.h"

namespace tensorkeep {

// Runs tasks [0, count) on up to `threads` threads, including the calling one. Returns the first
// error, which also stops the other tasks through the token that they are given.
Status ParallelFor(size_t count, int threads, const std::stop_token& stop,
                   absl::FunctionRef<Status(size_t, const std::stop_token&)> task);

}  // namespace tensorkeep
