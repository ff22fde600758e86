// Cancellation through std::stop_token.
#pragma once

#include <chrono>
#include <stop_token>

#include "core/base/status.h"

namespace tensorkeep {

// Returns CANCELLED if a stop has been requested, and OK otherwise.
Status CheckStop(const std::stop_token& stop);

// Sleeps for `time`. Returns CANCELLED as soon as a stop is requested.
Status SleepFor(std::chrono::milliseconds time, const std::stop_token& stop);

}  // namespace tensorkeep
