// The fuzz targets without libFuzzer: their seeds, a short run of changes to those, and what
// fuzzing has found.
#include "client/transfer/pull/recipe.h"
#include "core/format/plan.h"
#include "core/manifest/state.h"
#include "tests/fuzz/pieces.h"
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

std::string TorchFile(const std::string& value) {
  return Part("m.pt|m/data.pkl", Whole(value)) + Part("m.pt|m/data/0", Ones(2));
}

// "q" remembers a value under a key of one byte, and "h" gives it again.
TEST(Findings, AContainerThatHoldsItselfIsUninterpretedAndItsTensorsAreNamed) {
  const std::string loop = "]qa(ha" + Tensor() + "e";
  const std::string input =
      TorchFile(Dict(Text("loop") + loop + Text("step") + Int(7))) + Part("notes.txt", "text");
  EXPECT_OK(FuzzFiles(input));

  MemoryFolder folder(input);
  const v1::Manifest manifest = Must(folder.Push())->manifest();
  ASSERT_EQ(manifest.files(0).uninterpreted_size(), 1);
  EXPECT_EQ(manifest.files(0).uninterpreted(0).name(), "loop");
  EXPECT_EQ(manifest.files(0).uninterpreted(0).what(), "a container that holds itself");
  EXPECT_EQ(manifest.blobs(0).name(), "loop.1");
  EXPECT_EQ(State::Of(manifest).children().back().node().int_value(), 7);
}

TEST(Findings, ACycleMayPassThroughAnyPartOfAPlainObject) {
  const std::string ordered = "ccollections\nOrderedDict\n";
  // Each is first met at a container, "a", and then at the object within that, "b".
  for (const std::string& cycle : {
           "]qa" + ordered + "haRqba",                          // Its arguments.
           "]qa" + ordered + Tuple("ha") + "Rqba",              // Its list of pairs.
           "]qa" + ordered + Tuple(Tuple("ha")) + "Rqba",       // One pair.
           "}qaN" + ordered + ")Rqbhabs",                       // Its attributes.
           "}qaN" + ordered + ")RqbNhass",                      // An item.
           std::string("]qacbuiltins\nset\n(hatRqba"),          // The members of a set.
           std::string("}qaNccollections\nCounter\n(hatRqbs"),  // Counts.
       }) {
    EXPECT_OK(FuzzFiles(TorchFile(Tuple(cycle + "hb")))) << cycle;
  }
}

TEST(Findings, ASmallPickleCannotExpandIntoVeryManyObjects) {
  for (std::string value : {Tensor(), Object("m", "C", "N"), std::string("cm\nC\n")}) {
    // Each makes a pair of the value and itself.
    for (int i = 0; i < 19; ++i) value += "2\x86";
    EXPECT_TRUE(IsRefused(FuzzPickle(Whole(value)), "expands past the limit for one of its size"));
  }
}

TEST(Findings, ADistributedChunkCannotOutgrowItsStorage) {
  EXPECT_TRUE(IsRefused(FuzzFiles(Distributed(0)), "[2:4] has more values than its storage"));
}

TEST(Findings, DistributedTensorsCannotAllShareOneLongListOfChunks) {
  const std::string chunk =
      Object("d", "C", Dict(Text("offsets") + Tuple(Int(0)) + Text("sizes") + Tuple(Int(0))));
  const std::string tensor =
      Object("d", "TensorStorageMetadata",
             Dict(Text("properties") + Object("d", "P", Tuple("ctorch\nint8\n")) + Text("size") +
                  Tuple(Int(0)) + Text("chunks") + Tuple(chunk + std::string(200, '2'))));
  std::string tensors = Text("first") + tensor + "qa";
  EXPECT_OK(FuzzFiles(Distributed(1, tensors)));
  for (int i = 0; i < 200; ++i) tensors += Text(std::to_string(i)) + "ha";
  EXPECT_TRUE(IsRefused(FuzzFiles(Distributed(1, tensors)), "tensors share their chunks"));
}

void ExpectPaddingIsNotHeld(const std::string& input, const OutputOptions& options,
                            uint64_t least_bytes) {
  MemoryFolder folder(input);
  const std::unique_ptr<Source> source = Must(folder.Push());
  const Recipe recipe = Must(MakeRecipe(*source, "", options));
  EXPECT_GE(recipe.files[0].output.size(), least_bytes);
  EXPECT_LT(recipe.files[0].output.text().size(), 2 * kKiB);
}

TEST(Findings, TheRecipeOfAZipDoesNotHoldItsPadding) {
  ExpectPaddingIsNotHeld(TorchFile(Tensor()) + Part("m.pt|m/.storage_alignment", "32768"),
                         {.order = v1::BYTE_ORDER_BIG}, 4 * 32 * kKiB);
}

TEST(Findings, TheRecipeOfAGgufFileDoesNotHoldItsPadding) {
  constexpr uint64_t kAlignment = 64 * kKiB;
  const auto text = [](const std::string& value) { return Number(value.size(), 8) + value; };
  std::string file = "GGUF" + Number(3, 4) + Number(4, 8) + Number(1, 8) +
                     text("general.alignment") + Number(4, 4) + Number(kAlignment, 4);
  // Scalars of float32, with nothing between them.
  for (uint64_t i = 0; i < 4; ++i)
    file += text(std::to_string(i)) + Number(0, 8) + Number(4 * i, 8);
  file.resize(kAlignment);
  ExpectPaddingIsNotHeld(Part("m.gguf", file + Ones(4)), {.only = {"*"}}, 5 * kAlignment);
}

// The first byte of each is the target's own.
TEST(Findings, TagsAndLengthsAreReadAsProtobufReadsThem) {
  EXPECT_OK(FuzzFraming(FromHex("01  fa80808010 01 aa")));
  EXPECT_TRUE(IsRefused(FuzzFraming(FromHex("01  fa8080808000 01 aa")), "not valid protobuf"));
  EXPECT_TRUE(IsRefused(FuzzFraming(FromHex("01  7a 818080808000 aa")), "not valid protobuf"));
}

TEST(Findings, ThePlanOfAHugeBlobFillsEachSegmentAndEndsWithTheShortChunk) {
  v1::Manifest manifest;
  v1::Blob& blob = *manifest.add_blobs();
  blob.set_dtype(v1::DTYPE_OPAQUE);
  blob.set_size(kTiB + 5);
  const Plan recipe(manifest, 32 * kMiB + 5);
  ASSERT_EQ(recipe.segments().size(), 32768);
  EXPECT_EQ(recipe.segments().back().first_chunk, 32767 * 32);
  EXPECT_EQ(recipe.segments().back().chunk_count, 33);
  EXPECT_EQ(recipe.segments().back().bytes, 32 * kMiB + 5);
}

}  // namespace
}  // namespace tensorkeep::fuzz
