#include "core/tensor/box.h"

#include <algorithm>

#include "core/tensor/tiling.h"
#include "tests/support/boxes.h"
#include "tests/support/testing.h"

namespace tensorkeep {
namespace {

Dims RandomShape(std::mt19937_64& random) {
  Dims shape(Between(random, 0, 4));
  for (uint64_t& extent : shape) extent = Between(random, 1, 6);
  return shape;
}

Status Tiles(const Dims& shape, const std::vector<Box>& boxes) {
  return CheckTiling(shape, boxes.size(), [&](size_t i) { return boxes[i]; });
}

TEST(Box, ARangeSplitsIntoFewBoxesThatHoldItInOrder) {
  std::mt19937_64 random(1);
  for (int round = 0; round < 2000; ++round) {
    const Dims shape = RandomShape(random);
    const Box box = RandomBox(random, shape);
    const uint64_t first = Between(random, 0, box.count());
    const uint64_t count = Between(random, 0, box.count() - first);
    const std::vector<Box> pieces = SplitRange(box, first, count);
    std::vector<uint64_t> covered;
    for (const Box& piece : pieces)
      std::ranges::copy(PositionsOf(piece, shape), std::back_inserter(covered));
    const std::vector<uint64_t> all = PositionsOf(box, shape);
    ASSERT_TRUE(std::ranges::equal(covered, std::span(all).subspan(first, count)))
        << "round " << round;
    ASSERT_LE(pieces.size(), std::max<size_t>(1, 2 * shape.size()));
  }
}

TEST(Box, RunsPairTheSameElementsOfTwoBoxes) {
  std::mt19937_64 random(2);
  for (int round = 0; round < 2000; ++round) {
    const Dims shape = RandomShape(random);
    const Box a = RandomBox(random, shape);
    const Box b = RandomBox(random, shape);
    const std::vector<uint64_t> of_a = PositionsOf(a, shape);
    const std::vector<uint64_t> of_b = PositionsOf(b, shape);
    std::vector<uint64_t> expected;
    std::ranges::set_intersection(of_a, of_b, std::back_inserter(expected));
    const std::optional<Box> common = Intersect(a, b);
    ASSERT_EQ(common.has_value(), !expected.empty());
    if (!common) continue;

    std::vector<uint64_t> from_a;
    std::vector<uint64_t> from_b;
    ASSERT_OK(ForEachRun(*common, a, b, [&](uint64_t in_a, uint64_t in_b, uint64_t count) {
      std::copy_n(&of_a[in_a], count, std::back_inserter(from_a));
      std::copy_n(&of_b[in_b], count, std::back_inserter(from_b));
      return OkStatus();
    }));
    ASSERT_EQ(from_a, expected) << "round " << round;
    ASSERT_EQ(from_b, expected) << "round " << round;
  }
}

TEST(Tiling, AgreesWithCountingEveryElement) {
  std::mt19937_64 random(3);
  int refused = 0;
  for (int round = 0; round < 2000; ++round) {
    const Dims shape = RandomShape(random);
    std::vector<Box> boxes = RandomTiling(random, shape, 6);
    // Moving a shard keeps the total volume, which is the hard case.
    for (size_t d = 0; round % 2 == 1 && d < shape.size(); ++d)
      boxes[0].offset[d] = Between(random, 0, shape[d] - boxes[0].shape[d]);
    std::vector<int> covers(Product(shape));
    for (const Box& box : boxes) {
      for (const uint64_t position : PositionsOf(box, shape)) ++covers[position];
    }
    const bool exact = std::ranges::all_of(covers, [](int count) { return count == 1; });
    ASSERT_EQ(Tiles(shape, boxes).ok(), exact) << "round " << round;
    refused += exact ? 0 : 1;
  }
  EXPECT_GT(refused, 100);
}

TEST(Tiling, NamesTheFault) {
  EXPECT_TRUE(IsRefused(Tiles({10}, {{{0}, {6}}, {{5}, {4}}}), "[0:6] and [5:9] overlap"));
  EXPECT_TRUE(IsRefused(Tiles({10}, {{{0}, {4}}, {{5}, {5}}}), "gap: they hold 9 of the 10"));
}

TEST(Tiling, AcceptsAPinwheelThatNoCutDivides) {
  EXPECT_OK(Tiles(
      {3, 3},
      {{{0, 0}, {1, 2}}, {{0, 2}, {2, 1}}, {{2, 1}, {1, 2}}, {{1, 0}, {2, 1}}, {{1, 1}, {1, 1}}}));
}

}  // namespace
}  // namespace tensorkeep
