// The fuzz targets without libFuzzer: their seeds, a short run of changes to those, and what
// fuzzing has found.
#include "tests/fuzz/files.h"
#include "tests/fuzz/targets.h"
#include "tests/support/testing.h"

namespace tensorkeep::fuzz {
namespace {

void ChangeBytes(std::string& input, std::mt19937_64& random) {
  if (input.empty()) return;
  const size_t at = Between(random, 0, input.size() - 1);
  const size_t size = Between(random, 1, 8);
  switch (Between(random, 0, 4)) {
    case 0:
      input.erase(at, size);
      break;
    case 1:
      input.insert(at, input.substr(Between(random, 0, input.size() - 1), size));
      break;
    case 2:
      input.replace(at, size, size, Between(random, 0, 1) == 0 ? '\0' : '\xFF');
      break;
    case 3:
      input[at] = static_cast<char>(input[at] + Between(random, 0, 4) - 2);
      break;
    default:
      input[at] = static_cast<char>(random());
  }
}

class TargetTest : public testing::TestWithParam<const Target*> {};

TEST_P(TargetTest, AcceptsItsSeeds) {
  for (const std::string& seed : GetParam()->seeds())
    EXPECT_OK(GetParam()->run(seed)) << testing::PrintToString(seed);
}

TEST_P(TargetTest, KeepsItsPromisesWhenSeedsAreChanged) {
  constexpr int kRounds = 200;
  const Target& target = *GetParam();
  const std::vector<std::string> seeds = SeedsWithCorpus(target);
  std::mt19937_64 random(1);
  int accepted = 0;
  for (int round = 0; round < kRounds; ++round) {
    std::string input = seeds[Between(random, 0, seeds.size() - 1)];
    for (int change = 0; change <= round % 2; ++change) {
      if (target.mutate == nullptr || !target.mutate(input, random)) ChangeBytes(input, random);
    }
    const Status status = target.run(input);
    ASSERT_FALSE(IsFinding(status)) << status << " for " << testing::PrintToString(input);
    accepted += status.ok() ? 1 : 0;
  }
  // Otherwise the changes would reach only one side of the checks.
  EXPECT_GT(accepted, 0);
  EXPECT_LT(accepted, kRounds);
}

std::vector<const Target*> TargetAddresses() {
  std::vector<const Target*> addresses;
  for (const Target& target : AllTargets()) addresses.push_back(&target);
  return addresses;
}

INSTANTIATE_TEST_SUITE_P(Fuzz, TargetTest, testing::ValuesIn(TargetAddresses()),
                         [](const auto& test) { return std::string(test.param->name); });

}  // namespace
}  // namespace tensorkeep::fuzz
