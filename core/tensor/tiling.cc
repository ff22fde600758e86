// Give each coordinate x of each dimension d a random number r(d, x), and each box the product over
// its dimensions of r(d, end) - r(d, begin). That quantity adds up like a volume: cutting a box in
// two keeps the sum. And as a polynomial in the r's, the sum over a set of boxes determines how
// often each element is covered. So the shards' sum equals the tensor's if they tile it, and
// otherwise, modulo the prime 2^61 - 1, with a probability of at most rank / 2^61 (Schwartz and
// Zippel).
#include "core/tensor/tiling.h"

#include <array>
#include <vector>

#include <absl/numeric/int128.h>

#include "core/base/hash.h"

namespace tensorkeep {
namespace {

constexpr uint64_t kPrime = (uint64_t{1} << 61) - 1;

uint64_t RandomAt(uint64_t dimension, uint64_t coordinate) {
  static const Hash kSecret = RandomHash();
  const std::array<uint64_t, 4> input = {kSecret.high, kSecret.low, dimension, coordinate};
  return HashOf(std::as_bytes(std::span(input))).low % kPrime;
}

uint64_t RandomVolume(const Box& box) {
  uint64_t volume = 1;
  for (size_t d = 0; d < box.rank(); ++d) {
    const uint64_t side =
        kPrime + RandomAt(d, box.offset[d] + box.shape[d]) - RandomAt(d, box.offset[d]);
    volume = static_cast<uint64_t>(absl::uint128(volume) * side % kPrime);
  }
  return volume;
}

// Returns the error for overlapping shards. It names a pair if the first kMostCompared shards
// contain one.
Status OverlapError(size_t count, absl::FunctionRef<Box(size_t)> shard) {
  constexpr size_t kMostCompared = 2048;
  std::vector<Box> earlier;
  for (size_t i = 0; i < std::min(count, kMostCompared); ++i) {
    Box box = shard(i);
    for (const Box& other : earlier) {
      if (Intersect(box, other)) {
        return Invalid("the shards {} and {} overlap", other.ToString(), box.ToString());
      }
    }
    earlier.push_back(std::move(box));
  }
  return Invalid("some of the {} shards overlap", count);
}

}  // namespace

Status CheckTiling(DimsView shape, size_t count, absl::FunctionRef<Box(size_t)> shard) {
  const Box whole = Box::Whole(shape);
  uint64_t covered = 0;
  uint64_t volume = 0;
  for (size_t i = 0; i < count; ++i) {
    const Box box = shard(i);
    covered += box.count();
    if (covered > whole.count()) return OverlapError(count, shard);
    volume = (volume + RandomVolume(box)) % kPrime;
  }
  if (covered < whole.count()) {
    return Invalid("the shards leave a gap: they hold {} of the {} elements", covered,
                   whole.count());
  }
  return volume == RandomVolume(whole) ? OkStatus() : OverlapError(count, shard);
}

}  // namespace tensorkeep
