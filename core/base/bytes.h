// Spans of bytes, and little-endian integers within them.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>

namespace tensorkeep {

using Bytes = std::span<const std::byte>;
using MutableBytes = std::span<std::byte>;

inline constexpr uint64_t kKiB = 1024;
inline constexpr uint64_t kMiB = 1024 * kKiB;
inline constexpr uint64_t kGiB = 1024 * kMiB;
inline constexpr uint64_t kTiB = 1024 * kGiB;

inline Bytes AsBytes(std::string_view text) { return std::as_bytes(std::span(text)); }
inline MutableBytes AsMutableBytes(std::string& text) {
  return std::as_writable_bytes(std::span(text));
}
inline std::string_view AsText(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// Copies `from` to the front of `to`. With GCC 12, std::ranges::copy would move one byte at a time.
inline void CopyBytes(Bytes from, MutableBytes to) {
  if (!from.empty()) std::memcpy(to.data(), from.data(), from.size());
}

constexpr uint64_t DivideUp(uint64_t value, uint64_t divisor) {
  return value / divisor + (value % divisor == 0 ? 0 : 1);
}
constexpr uint64_t RoundUp(uint64_t value, uint64_t step) { return DivideUp(value, step) * step; }
constexpr uint64_t RoundDown(uint64_t value, uint64_t step) { return value - value % step; }

// a - b, or 0 if b is the larger.
constexpr uint64_t SaturatingSub(uint64_t a, uint64_t b) { return a > b ? a - b : 0; }

// Whether [offset, offset + size) lies within [0, limit). Cannot overflow.
constexpr bool FitsWithin(uint64_t offset, uint64_t size, uint64_t limit) {
  return offset <= limit && size <= limit - offset;
}

template <std::unsigned_integral T>
T LoadLittle(const std::byte* from) {
  uint64_t value = 0;
#pragma GCC unroll 8
  for (size_t i = 0; i < sizeof(T); ++i) value |= std::to_integer<uint64_t>(from[i]) << (8 * i);
  return static_cast<T>(value);
}

template <std::unsigned_integral T>
void StoreLittle(T value, std::byte* to) {
#pragma GCC unroll 8
  for (size_t i = 0; i < sizeof(T); ++i) to[i] = static_cast<std::byte>(uint64_t{value} >> (8 * i));
}

template <std::unsigned_integral T>
void AppendLittle(T value, std::string& to) {
  to.resize(to.size() + sizeof(T));
  StoreLittle(value, AsMutableBytes(to).last(sizeof(T)).data());
}

// Reads fields from the front of a span. A read past the end returns zero or an empty span, and
// makes `ok()` false.
class ByteReader {
 public:
  explicit ByteReader(Bytes bytes) : rest_(bytes) {}

  Bytes Take(uint64_t size) {
    if (size > rest_.size()) {
      ok_ = false;
      return rest_ = {};
    }
    const Bytes taken = rest_.first(size);
    rest_ = rest_.subspan(size);
    return taken;
  }

  template <std::unsigned_integral T>
  T TakeLittle() {
    const Bytes taken = Take(sizeof(T));
    return taken.empty() ? 0 : LoadLittle<T>(taken.data());
  }

  bool ok() const { return ok_; }
  Bytes rest() const { return rest_; }

 private:
  Bytes rest_;
  bool ok_ = true;
};

}  // namespace tensorkeep
