// XXH3-128, the one checksum of the wire and the store.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/base/bytes.h"

namespace tensorkeep {

struct Hash {
  static constexpr size_t kSize = 16;

  uint64_t high = 0;
  uint64_t low = 0;

  // The encoded form is xxHash's canonical one: the most significant byte first.
  static std::optional<Hash> Decode(std::string_view bytes);
  static std::optional<Hash> FromHex(std::string_view hex);
  std::string Encode() const;
  std::string Hex() const;

  // Adds modulo 2^128. A sum of hashes identifies a set, whatever the order of the additions.
  Hash& operator+=(const Hash& other);
  auto operator<=>(const Hash&) const = default;

  template <typename H>
  friend H AbslHashValue(H state, const Hash& hash) {
    return H::combine(std::move(state), hash.low);
  }
};

Hash HashOf(Bytes bytes);

// Returns the hash of the concatenated pieces.
Hash HashOf(std::span<const Bytes> pieces);

// 128 bits from the system's entropy, for ids.
Hash RandomHash();

}  // namespace tensorkeep
