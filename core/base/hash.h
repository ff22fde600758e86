// XXH3-128, the one checksum of the wire and the store.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include <absl/functional/function_ref.h>

#include "core/base/bytes.h"
#include "core/base/status.h"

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

// Has `fill_next` fill `places` in order, a part at a time, and returns the hash of them all. Each
// part is hashed while it is still in the CPU's cache, into which a whole chunk and its source
// would not fit.
StatusOr<Hash> FillAndHash(std::span<const MutableBytes> places,
                           absl::FunctionRef<Status(MutableBytes)> fill_next);

// 128 bits from the system's entropy, for ids.
Hash RandomHash();

}  // namespace tensorkeep
