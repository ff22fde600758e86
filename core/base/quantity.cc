#include "core/base/quantity.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <span>

#include <absl/numeric/int128.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include "core/base/bytes.h"
#include "core/base/text.h"

namespace tensorkeep {
namespace {

constexpr uint64_t kLargestQuantity = std::numeric_limits<int64_t>::max();
constexpr std::string_view kNumberCharacters = "0123456789.";

struct Unit {
  const char* spellings;  // Separated by "|". An empty spelling stands for a bare number.
  uint64_t factor;
};

constexpr Unit kSizeUnits[] = {
    {"|b|byte|bytes", 1},
    {"k|kb", 1'000},
    {"m|mb", 1'000'000},
    {"g|gb", 1'000'000'000},
    {"t|tb", 1'000'000'000'000},
    {"p|pb", 1'000'000'000'000'000},
    {"ki|kib", kKiB},
    {"mi|mib", kMiB},
    {"gi|gib", kGiB},
    {"ti|tib", kTiB},
    {"pi|pib", 1024 * kTiB},
};

constexpr Unit kCountUnits[] = {
    {"", 1},
    {"k|e3", 1'000},
    {"m|million|e6", 1'000'000},
    {"b|billion|e9", 1'000'000'000},
    {"t|trillion|e12", 1'000'000'000'000},
};

constexpr Unit kDurationUnits[] = {
    {"s|sec|secs|second|seconds", 1}, {"m|min|mins|minute|minutes", 60},
    {"h|hr|hrs|hour|hours", 3'600},   {"d|day|days", 86'400},
    {"w|week|weeks", 604'800},
};

std::string Normalized(std::string_view text) {
  return absl::AsciiStrToLower(absl::StripAsciiWhitespace({text.data(), text.size()}));
}

// Parses a decimal number followed by one of `units`. Computes exactly, then rounds down.
std::optional<uint64_t> ParseWithUnit(std::string_view text, std::span<const Unit> units) {
  const size_t number_size = std::min(text.find_first_not_of(kNumberCharacters), text.size());
  const std::string spelling = Normalized(text.substr(number_size));
  const auto unit = std::ranges::find_if(units, [&](const Unit& candidate) {
    const std::vector<std::string> spellings = absl::StrSplit(candidate.spellings, '|');
    return std::ranges::find(spellings, spelling) != spellings.end();
  });
  if (unit == units.end()) return std::nullopt;

  std::string digits(text.substr(0, number_size));
  size_t decimals = 0;
  if (const size_t point = digits.find('.'); point != std::string::npos) {
    digits.erase(point, 1);
    decimals = digits.size() - point;
    // Without a multiplier, "1.500" is likelier to mean fifteen hundred than one and a half.
    if (unit->factor == 1) return std::nullopt;
  }
  const std::optional<uint64_t> number = ParseUnsigned(digits);
  if (!number) return std::nullopt;

  absl::uint128 value = absl::uint128(*number) * unit->factor;
  for (size_t i = 0; i < decimals; ++i) value /= 10;
  if (value > kLargestQuantity) return std::nullopt;
  return static_cast<uint64_t>(value);
}

}  // namespace

std::optional<uint64_t> ParseUnsigned(std::string_view text) {
  uint64_t value = 0;
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || stop != text.data() + text.size() || value > kLargestQuantity)
    return std::nullopt;
  return value;
}

StatusOr<uint64_t> ParseSize(std::string_view text) {
  if (const auto size = ParseWithUnit(Normalized(text), kSizeUnits)) return *size;
  return Invalid(
      "{} is not a size; write whole bytes, or a number and a unit such as 500G or 1.5 TiB, "
      "without commas and below 8 EiB",
      Quoted(text));
}

StatusOr<uint64_t> ParseCount(std::string_view text) {
  if (const auto count = ParseWithUnit(Normalized(text), kCountUnits)) return *count;
  return Invalid("{} is not a count; write it as 124M, 70B or 1.5T, without commas", Quoted(text));
}

StatusOr<std::chrono::seconds> ParseDuration(std::string_view text) {
  constexpr uint64_t kCenturySeconds = uint64_t{36'525} * 86'400;
  const std::string normalized = Normalized(text);
  if (normalized == "0") return std::chrono::seconds(0);

  uint64_t total = 0;
  std::string_view rest = normalized;
  do {
    const size_t end =
        std::min(rest.find_first_of(kNumberCharacters, rest.find_first_not_of(kNumberCharacters)),
                 rest.size());
    const std::optional<uint64_t> seconds = ParseWithUnit(rest.substr(0, end), kDurationUnits);
    if (!seconds || !FitsWithin(total, *seconds, kCenturySeconds)) {
      return Invalid("{} is not a duration; write it as 90s, 30m, 12h or 7d, up to a century",
                     Quoted(text));
    }
    total += *seconds;
    rest.remove_prefix(end);
  } while (!rest.empty());
  return std::chrono::seconds(total);
}

std::string FormatSize(uint64_t bytes) {
  if (bytes < 1000) return fmt::format("{} B", bytes);
  std::string_view prefixes = "kMGTPE";
  double value = static_cast<double>(bytes) / 1000;
  for (; value >= 999.5; value /= 1000) prefixes.remove_prefix(1);
  const int decimals = (value < 99.95 ? 1 : 0) + (value < 9.995 ? 1 : 0);
  return fmt::format("{:.{}f} {}B", value, decimals, prefixes[0]);
}

std::string FormatExactSize(uint64_t bytes) {
  return bytes < 1000 ? Counted(bytes, "byte")
                      : fmt::format("{} ({} bytes)", FormatSize(bytes), bytes);
}

std::string FormatDuration(double seconds) {
  if (seconds < 9.95) return fmt::format("{:.1f} s", std::max(seconds, 0.0));
  const int64_t whole = std::llround(std::min(seconds, 1e15));
  const auto two_units = [](int64_t large, const char* large_unit, int64_t small,
                            const char* small_unit) {
    return small == 0 ? fmt::format("{} {}", large, large_unit)
                      : fmt::format("{} {} {} {}", large, large_unit, small, small_unit);
  };
  if (whole < 60) return fmt::format("{} s", whole);
  if (whole < 3'600) return two_units(whole / 60, "min", whole % 60, "s");
  if (whole < 86'400) return two_units(whole / 3'600, "h", whole % 3'600 / 60, "min");
  return two_units(whole / 86'400, "d", whole % 86'400 / 3'600, "h");
}

}  // namespace tensorkeep
