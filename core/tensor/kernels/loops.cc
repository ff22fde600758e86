// Plain loops, shaped so that the compiler vectorizes them.
//
// This file is compiled several times, so it must call no inline function from a header: the linker
// would keep one copy for the whole program, perhaps with instructions that the CPU lacks.
#include <bit>
#include <cstring>

#include "core/tensor/kernels/kernels.h"

namespace tensorkeep::TK_INSTRUCTION_SET {
namespace {

uint8_t Reversed(uint8_t word) { return word; }
uint16_t Reversed(uint16_t word) { return __builtin_bswap16(word); }
uint32_t Reversed(uint32_t word) { return __builtin_bswap32(word); }
uint64_t Reversed(uint64_t word) { return __builtin_bswap64(word); }

template <typename Word>
Word Load(const std::byte* words, size_t index) {
  Word word;
  std::memcpy(&word, words + index * sizeof word, sizeof word);
  return std::endian::native == std::endian::little ? word : Reversed(word);
}

template <typename Word>
void Store(Word word, std::byte* words, size_t index) {
  if (std::endian::native != std::endian::little) word = Reversed(word);
  std::memcpy(words + index * sizeof word, &word, sizeof word);
}

template <typename Word>
Word RotateLeft(Word word, size_t bits) {
  constexpr size_t kWordBits = 8 * sizeof word;
  return static_cast<Word>(word << (bits % kWordBits) | word >> ((kWordBits - bits) % kWordBits));
}

// Calls `loop` with a zero of the unsigned type that has `width` bytes.
template <typename Loop>
auto WithWord(size_t width, Loop loop) {
  if (width == 1) return loop(uint8_t{});
  if (width == 2) return loop(uint16_t{});
  if (width == 4) return loop(uint32_t{});
  return loop(uint64_t{});
}

template <typename Word>
void Reverse(std::byte* words, size_t count) {
  for (size_t i = 0; i < count; ++i) Store(Reversed(Load<Word>(words, i)), words, i);
}

template <typename Word>
uint64_t CountAtLeast(const std::byte* words, size_t count, Word flip, Word mask, Word least) {
  // Usually no word matches, and computing the maximum shows that faster than counting does.
  Word largest = 0;
  for (size_t i = 0; i < count; ++i) {
    const Word key = (Load<Word>(words, i) ^ flip) & mask;
    largest = key > largest ? key : largest;
  }
  if (largest < least) return 0;

  uint64_t found = 0;
  for (size_t i = 0; i < count; ++i) {
    found += static_cast<Word>((Load<Word>(words, i) ^ flip) & mask) >= least ? 1 : 0;
  }
  return found;
}

template <typename Word, size_t kRotation>
void Split(const std::byte* __restrict words, size_t count, std::byte* __restrict planes) {
  for (size_t i = 0; i < count; ++i) {
    const Word word = RotateLeft(Load<Word>(words, i), kRotation);
    for (size_t k = 0; k < sizeof word; ++k) {
      planes[k * count + i] = static_cast<std::byte>(word >> (8 * k));
    }
  }
}

template <typename Word, size_t kRotation>
void Join(const std::byte* __restrict planes, size_t count, std::byte* __restrict words) {
  for (size_t i = 0; i < count; ++i) {
    Word word = 0;
    for (size_t k = 0; k < sizeof word; ++k) {
      word |= static_cast<Word>(planes[k * count + i]) << (8 * k);
    }
    Store(RotateLeft(word, 8 * sizeof word - kRotation), words, i);
  }
}

// Returns a bit for each of up to 64 words, which is set if they differ.
template <typename Word>
[[gnu::always_inline]] inline uint64_t MarkChanged(const std::byte* before, const std::byte* after,
                                                   size_t count) {
  std::byte flags[64] = {};
  for (size_t i = 0; i < count; ++i)
    flags[i] = static_cast<std::byte>(Load<Word>(before, i) != Load<Word>(after, i));
  uint64_t marks = 0;
  // The product gathers the lowest bits of eight bytes in its highest byte.
  for (size_t k = 0; k < 8; ++k)
    marks |= (Load<uint64_t>(flags, k) * 0x0102'0408'1020'4080 >> 56) << (8 * k);
  return marks;
}

template <typename Word>
void FindChanges(const std::byte* before, const std::byte* after, size_t count, Changes& changes) {
  Changes found = {changes.gaps, 0, changes.steps, 0};
  size_t next = 0;
  for (size_t block = 0; block < count; block += 64) {
    const size_t start = block * sizeof(Word);
    // A constant count lets the compiler unroll the comparison.
    uint64_t marks = count - block >= 64
                         ? MarkChanged<Word>(before + start, after + start, 64)
                         : MarkChanged<Word>(before + start, after + start, count - block);
    for (; marks != 0; marks &= marks - 1) {
      const size_t i = block + __builtin_ctzll(marks);
      for (; i - next >= Changes::kLongGap; next += Changes::kLongGap)
        found.gaps[found.gap_count++] = std::byte{Changes::kLongGap};
      found.gaps[found.gap_count++] = static_cast<std::byte>(i - next);
      next = i + 1;
      const Word step = Load<Word>(after, i) - Load<Word>(before, i);
      const Word sign = Word{0} - (step >> (8 * sizeof step - 1));
      Store(static_cast<Word>(step << 1 ^ sign), found.steps, found.step_count++);
    }
  }
  changes = found;
}

template <typename Word>
bool ApplyChanges(const Changes changes, std::byte* words, size_t count) {
  size_t next = 0;
  size_t taken = 0;
  for (size_t k = 0; k < changes.gap_count; ++k) {
    const auto gap = static_cast<uint8_t>(changes.gaps[k]);
    next += gap;
    if (gap == Changes::kLongGap) continue;
    if (next >= count || taken == changes.step_count) return false;
    const Word folded = Load<Word>(changes.steps, taken++);
    const Word step = folded >> 1 ^ (Word{0} - (folded & 1));
    Store(static_cast<Word>(Load<Word>(words, next) + step), words, next);
    ++next;
  }
  return taken == changes.step_count;
}

void ReverseWords(std::byte* words, size_t count, size_t width) {
  WithWord(width, [=]<typename Word>(Word) { Reverse<Word>(words, count); });
}

uint64_t CountWords(const std::byte* words, size_t count, size_t width, uint64_t flip,
                    uint64_t mask, uint64_t least) {
  return WithWord(width, [=]<typename Word>(Word) {
    return CountAtLeast<Word>(words, count, flip, mask, least);
  });
}

void SplitPlanes(const std::byte* words, size_t count, size_t width, int rotation,
                 std::byte* planes) {
  WithWord(width, [=]<typename Word>(Word) {
    (rotation == 0 ? Split<Word, 0> : Split<Word, 1>)(words, count, planes);
  });
}

void JoinPlanes(const std::byte* planes, size_t count, size_t width, int rotation,
                std::byte* words) {
  WithWord(width, [=]<typename Word>(Word) {
    (rotation == 0 ? Join<Word, 0> : Join<Word, 1>)(planes, count, words);
  });
}

void FindChangedWords(const std::byte* before, const std::byte* after, size_t count, size_t width,
                      Changes& changes) {
  WithWord(width, [&]<typename Word>(Word) { FindChanges<Word>(before, after, count, changes); });
}

bool ApplyChangedWords(const Changes& changes, std::byte* words, size_t count, size_t width) {
  return WithWord(width,
                  [&]<typename Word>(Word) { return ApplyChanges<Word>(changes, words, count); });
}

void Narrow(const std::byte* __restrict from, size_t count, std::byte* __restrict to) {
  for (size_t i = 0; i < count; ++i) {
    const auto bits = Load<uint32_t>(from, i);
    const bool nan = (bits & 0x7FFF'FFFF) > 0x7F80'0000;
    const uint32_t rounded = nan ? bits | 0x0040'0000 : bits + 0x7FFF + (bits >> 16 & 1);
    Store(static_cast<uint16_t>(rounded >> 16), to, i);
  }
}

void Widen(const std::byte* __restrict from, size_t count, std::byte* __restrict to) {
  for (size_t i = 0; i < count; ++i) Store(uint32_t{Load<uint16_t>(from, i)} << 16, to, i);
}

}  // namespace

#define TK_STRINGIZE_TOKEN(token) #token
#define TK_STRINGIZE(macro) TK_STRINGIZE_TOKEN(macro)

extern const Kernels kKernels = {
    .instruction_set = TK_STRINGIZE(TK_INSTRUCTION_SET),
    .reverse = ReverseWords,
    .count_at_least = CountWords,
    .split_planes = SplitPlanes,
    .join_planes = JoinPlanes,
    .find_changes = FindChangedWords,
    .apply_changes = ApplyChangedWords,
    .float32_to_bfloat16 = Narrow,
    .bfloat16_to_float32 = Widen,
};

}  // namespace tensorkeep::TK_INSTRUCTION_SET
