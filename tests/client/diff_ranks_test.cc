#include <gtest/gtest.h>

#include "client/transfer/diff/state.h"

namespace tensorkeep {
namespace {

using Rows = std::vector<std::string>;

// Each value is a number, and comes with the mask of the ranks that hold it.
State ByRank(const std::vector<std::pair<int64_t, State>>& values) {
  std::vector<State> masks;
  std::vector<State> children = {State::Int(values[0].first), State(), State(), State()};
  for (const auto& [number, mask] : values) {
    if (!masks.empty()) children.push_back(State::Int(number));
    masks.push_back(mask);
  }
  children[3] = State::List(std::move(masks));
  return State::Tagged(tags::kByRank, std::move(children));
}

Rows RowsOf(const State& old_value, const State& new_value) {
  v1::Manifest before;
  v1::Manifest after;
  State::Map({{State::String("lr"), old_value}}).StoreIn(before);
  State::Map({{State::String("lr"), new_value}}).StoreIn(after);
  Rows rows;
  for (const OtherChange& change : DiffStates(before, after))
    rows.push_back(change.name + ": " + change.before.value_or("") + ">" +
                   change.after.value_or(""));
  return rows;
}

TEST(DiffOfRanks, NamesOnlyTheRanksWhoseValueChanged) {
  const State before = ByRank({{1, State::Int(0b0001)}, {2, State::Int(0b1110)}});
  EXPECT_EQ(RowsOf(before, before), Rows());
  EXPECT_EQ(RowsOf(before, ByRank({{1, State::Int(0b0001)}, {3, State::Int(0b1110)}})),
            Rows({"lr (ranks 1-3): 2>3"}));
  EXPECT_EQ(RowsOf(before, ByRank({{1, State::Int(0b1011)}, {2, State::Int(0b10100)}})),
            Rows({"lr (ranks 1, 3): 2>1", "lr (rank 4): >2"}));
}

TEST(DiffOfRanks, TakesAnAgreedValueForThatOfEveryRank) {
  const State rank_64 = State::BigInt(std::string(8, '\0') + '\1');
  EXPECT_EQ(RowsOf(State::Int(1), ByRank({{1, State::Int(1)}, {2, rank_64}})),
            Rows({"lr (rank 64): 1>2"}));
}

TEST(DiffOfRanks, IgnoresWhichPipelineStageHoldsAValue) {
  EXPECT_EQ(RowsOf(ByRank({{1, State::Int(0b01)}}), ByRank({{1, State::Int(0b10)}})), Rows());
  EXPECT_EQ(RowsOf(ByRank({{1, State::Int(0b10)}}), State::Int(2)), Rows({"lr: 1>2"}));
}

TEST(DiffOfRanks, ComparesTagsThatLackTheirChildren) {
  for (const std::string_view tag : {tags::kByRank, tags::kOptimizer, tags::kEnum, tags::kRecord}) {
    for (size_t count = 0; count < 6; ++count) {
      const State malformed = State::Tagged(tag, std::vector(count, State::Int(1)));
      EXPECT_EQ(RowsOf(malformed, malformed), Rows());
      EXPECT_EQ(RowsOf(malformed, State::Int(2)).size(), 1U);
    }
  }
}

}  // namespace
}  // namespace tensorkeep
