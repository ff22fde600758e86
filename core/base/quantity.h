// Sizes, counts and durations as people type and read them.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/base/status.h"

namespace tensorkeep {

// Parses a string of decimal digits and nothing else. The largest value is 2^63 - 1.
std::optional<uint64_t> ParseUnsigned(std::string_view text);

// Parses a size such as "500G", "1.5 TiB" or "2tb". A bare number is bytes; G and GB are 10^9, Gi
// and GiB 2^30.
StatusOr<uint64_t> ParseSize(std::string_view text);

// Parses a count such as "70B", "124M" or "1.5T", where B is a billion.
StatusOr<uint64_t> ParseCount(std::string_view text);

// Parses a duration such as "90s", "1.5 hours", "7d" or "1h30m". Only 0 may lack a unit.
StatusOr<std::chrono::seconds> ParseDuration(std::string_view text);

// Returns text such as "999 B" or "1.49 GB".
std::string FormatSize(uint64_t bytes);

// Returns text such as "1.49 GB (1493277696 bytes)", for comparing sizes that may be close.
std::string FormatExactSize(uint64_t bytes);

// Returns text such as "0.4 s", "3 min 20 s" or "2 d 4 h".
std::string FormatDuration(double seconds);

}  // namespace tensorkeep
