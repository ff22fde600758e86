// Work that can be told to stop.
#pragma once

#include <chrono>
#include <stop_token>

#include "core/base/status.h"

namespace tensorkeep {

// CANCELLED once a stop is requested.
Status CheckStop(const std::stop_token& stop);

// Returns early, with CANCELLED, on a stop.
Status SleepFor(std::chrono::milliseconds time, const std::stop_token& stop);

}  // namespace tensorkeep
