#include "core/tensor/kernels/kernels.h"

#include <bit>
#include <cmath>

#include "tests/support/testing.h"

namespace tensorkeep {
namespace {

// Every length that a vector loop's head and tail can take, and one long run.
std::vector<size_t> Counts() {
  std::vector<size_t> counts = {4099};
  for (size_t count = 0; count <= 130; ++count) counts.push_back(count);
  return counts;
}

uint64_t WordAt(std::string_view bytes, size_t index, size_t width) {
  uint64_t word = 0;
  for (size_t k = width; k-- > 0;)
    word = word << 8 | static_cast<uint8_t>(bytes[index * width + k]);
  return word;
}

class KernelsTest : public testing::TestWithParam<Kernels> {};

INSTANTIATE_TEST_SUITE_P(Supported, KernelsTest,
                         testing::ValuesIn(SupportedKernels().begin(), SupportedKernels().end()),
                         [](const auto& test) { return test.param.instruction_set; });

TEST_P(KernelsTest, ReversesWordsAtAnyAlignmentAndTouchesNothingElse) {
  for (const size_t width : {1, 2, 4, 8}) {
    for (const size_t count : Counts()) {
      const std::string words = RandomBytes(count * width, count);
      const std::string margin(count % 7, 'x');
      std::string buffer = margin + words + "guard";
      GetParam().reverse(&AsMutableBytes(buffer)[margin.size()], count, width);
      ASSERT_EQ(buffer, margin + ReverseEach(words, width) + "guard") << width << " x " << count;
    }
  }
}

TEST_P(KernelsTest, CountsAsAPlainLoopDoes) {
  for (const size_t width : {1, 2, 4, 8}) {
    const uint64_t mask = ~uint64_t{0} >> (65 - 8 * width);
    const uint64_t least = mask - mask / 50;
    for (const size_t count : Counts()) {
      const std::string words = RandomBytes(count * width, count);
      uint64_t expected = 0;
      for (size_t i = 0; i < count; ++i)
        expected += ((WordAt(words, i, width) ^ 0x55) & mask) >= least ? 1 : 0;
      ASSERT_EQ(GetParam().count_at_least(AsBytes(words).data(), count, width, 0x55, mask, least),
                expected)
          << width << " x " << count;
    }
  }
}

TEST_P(KernelsTest, SplitsIntoPlanesAndJoinsThemAgain) {
  for (const size_t width : {1, 2, 4, 8}) {
    for (const size_t count : Counts()) {
      const int rotation = static_cast<int>(count % 2);
      const std::string words = RandomBytes(count * width, count);
      std::string expected(words.size(), '\0');
      for (size_t i = 0; i < count; ++i) {
        uint64_t word = WordAt(words, i, width);
        if (rotation == 1) word = word << 1 | word >> (8 * width - 1);
        for (size_t k = 0; k < width; ++k)
          expected[k * count + i] = static_cast<char>(word >> (8 * k));
      }
      std::string planes(words.size(), '\0');
      std::string joined(words.size(), '\0');
      GetParam().split_planes(AsBytes(words).data(), count, width, rotation,
                              AsMutableBytes(planes).data());
      GetParam().join_planes(AsBytes(planes).data(), count, width, rotation,
                             AsMutableBytes(joined).data());
      ASSERT_EQ(planes, expected) << width << " x " << count;
      ASSERT_EQ(joined, words) << width << " x " << count;
    }
  }
}

TEST_P(KernelsTest, NarrowsToTheNearestBfloat16AndTiesToEven) {
  constexpr size_t kCount = 20'001;
  std::string floats = RandomBytes(4 * kCount, 1);
  for (size_t i = 0; i < kCount; i += 3) floats.replace(4 * i, 2, FromHex("00 80"));  // Exact ties.
  std::string narrow(2 * kCount, '\0');
  std::string wide(4 * kCount, '\0');
  GetParam().float32_to_bfloat16(AsBytes(floats).data(), kCount, AsMutableBytes(narrow).data());
  GetParam().bfloat16_to_float32(AsBytes(narrow).data(), kCount, AsMutableBytes(wide).data());

  for (size_t i = 0; i < kCount; ++i) {
    const auto value = std::bit_cast<float>(static_cast<uint32_t>(WordAt(floats, i, 4)));
    const auto result = std::bit_cast<float>(static_cast<uint32_t>(WordAt(wide, i, 4)));
    ASSERT_EQ(std::isnan(result), std::isnan(value));
    if (!std::isfinite(value)) continue;
    // The floating-point unit rounds to 8 significant bits, or to the subnormals' spacing.
    const int scale = std::max(std::ilogb(value), -126) - 7;
    ASSERT_EQ(result, static_cast<float>(
                          std::ldexp(std::nearbyint(std::ldexp(double{value}, -scale)), scale)))
        << value;
  }
}

}  // namespace
}  // namespace tensorkeep
