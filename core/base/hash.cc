#include "core/base/hash.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <fmt/core.h>

#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>)
// Redirects the XXH3 calls to versions that pick the CPU's best instructions.
#define XXH_STATIC_LINKING_ONLY
#include <xxh_x86dispatch.h>
#else
#ifdef __s390x__
// xxHash 0.8.1's vector code for s390x miscompiles.
#define XXH_VECTOR 0
#endif
#define XXH_INLINE_ALL
#include <xxhash.h>
#endif

namespace tensorkeep {

std::optional<Hash> Hash::Decode(std::string_view bytes) {
  if (bytes.size() != kSize) return std::nullopt;
  XXH128_canonical_t canonical;
  std::ranges::copy(bytes, canonical.digest);
  const XXH128_hash_t hash = XXH128_hashFromCanonical(&canonical);
  return Hash{hash.high64, hash.low64};
}

std::optional<Hash> Hash::FromHex(std::string_view hex) {
  if (hex.size() != 2 * kSize) return std::nullopt;
  if (!std::ranges::all_of(hex, [](char c) { return absl::ascii_isxdigit(c); }))
    return std::nullopt;
  return Decode(absl::HexStringToBytes({hex.data(), hex.size()}));
}

std::string Hash::Encode() const {
  XXH128_canonical_t canonical;
  XXH128_canonicalFromHash(&canonical, {.low64 = low, .high64 = high});
  return {std::begin(canonical.digest), std::end(canonical.digest)};
}

std::string Hash::Hex() const { return fmt::format("{:016x}{:016x}", high, low); }

Hash& Hash::operator+=(const Hash& other) {
  const bool carry = __builtin_add_overflow(low, other.low, &low);
  high += other.high + (carry ? 1 : 0);
  return *this;
}

Hash HashOf(Bytes bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return {hash.high64, hash.low64};
}

StatusOr<Hash> FillAndHash(std::span<const MutableBytes> places,
                           absl::FunctionRef<Status(MutableBytes)> fill_next) {
  constexpr size_t kPartBytes = 256 * kKiB;
  XXH3_state_t state{};
  XXH3_128bits_reset(&state);
  for (const MutableBytes place : places) {
    for (size_t done = 0; done < place.size(); done += kPartBytes) {
      const MutableBytes part = place.subspan(done, std::min(kPartBytes, place.size() - done));
      TK_RETURN_IF_ERROR(fill_next(part));
      XXH3_128bits_update(&state, part.data(), part.size());
    }
  }
  const XXH128_hash_t hash = XXH3_128bits_digest(&state);
  return Hash{hash.high64, hash.low64};
}

Hash RandomHash() {
  // Not std::random_device: its sources depend on which libstdc++ a host program brings.
  Hash hash;
  if (getentropy(&hash, sizeof(hash)) != 0) std::abort();
  return hash;
}

}  // namespace tensorkeep
