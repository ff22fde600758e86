// The loops that touch every byte, built for each of the architecture's vector instruction sets.
// Pointers need no alignment, words are little-endian, and `width` is 1, 2, 4 or 8 bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace tensorkeep {

// The words in which two arrays differ. A gap is the number of equal words before the next that
// differs, except that kLongGap only skips that many. A step is the difference of the two words as
// integers, with its sign folded into the lowest bit.
struct Changes {
  static constexpr uint8_t kLongGap = 255;

  std::byte* gaps;
  size_t gap_count;
  std::byte* steps;
  size_t step_count;
};

struct Kernels {
  const char* instruction_set;

  // Reverses the bytes of each word, in place.
  void (*reverse)(std::byte* words, size_t count, size_t width);

  // Counts the words for which ((word ^ flip) & mask) >= least.
  uint64_t (*count_at_least)(const std::byte* words, size_t count, size_t width, uint64_t flip,
                             uint64_t mask, uint64_t least);

  // Rotates each word left by `rotation` bits, 0 or 1, and puts byte k of word i at
  // planes[k * count + i]. `join_planes` undoes that.
  void (*split_planes)(const std::byte* words, size_t count, size_t width, int rotation,
                       std::byte* planes);
  void (*join_planes)(const std::byte* planes, size_t count, size_t width, int rotation,
                      std::byte* words);

  // Fills in `changes`, which needs room for `count` gaps and `count` steps.
  void (*find_changes)(const std::byte* before, const std::byte* after, size_t count, size_t width,
                       Changes& changes);
  // Turns `before` into `after`, in place. Returns false if the changes do not fit these words.
  bool (*apply_changes)(const Changes& changes, std::byte* words, size_t count, size_t width);

  // Rounds to nearest even. A NaN stays a NaN.
  void (*float32_to_bfloat16)(const std::byte* from, size_t count, std::byte* to);
  void (*bfloat16_to_float32)(const std::byte* from, size_t count, std::byte* to);
};

// Returns the builds of the kernels that this CPU can run, with the fastest last.
std::span<const Kernels> SupportedKernels();

const Kernels& BestKernels();

}  // namespace tensorkeep
