// Sizes, counts and durations as people type and read them.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/base/status.h"

namespace tensorkeep {

// Decimal digits and nothing else, up to 2^63 - 1.
std::optional<uint64_t> ParseWhole(std::string_view text);

// "500G", "1.5 TiB", "2tb". A bare number is bytes; G and GB are 10^9, Gi and GiB 2^30.
StatusOr<uint64_t> ParseSize(std::string_view text);

// "70B", "124M", "1.5T": a count, where B is a billion.
StatusOr<uint64_t> ParseCount(std::string_view text);

// "90s", "30m", "1.5 hours", "7d", "1h30m". The unit is required, except after 0.
StatusOr<std::chrono::seconds> ParseDuration(std::string_view text);

// "999 B", "1.49 GB".
std::string FormatSize(uint64_t bytes);

// "1.49 GB (1493277696 bytes)", for where two sizes may differ by little.
std::string FormatExactSize(uint64_t bytes);

// "0.4 s", "3 min 20 s", "2 d 4 h".
std::string FormatDuration(double seconds);

}  // namespace tensorkeep
