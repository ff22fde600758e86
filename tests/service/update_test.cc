#include "client/transfer/pull.h"
#include "tests/service/counting_transport.h"
#include "tests/service/drifting_model.h"

namespace tensorkeep {

namespace {

class UpdateTest : public DriftingTest {
 protected:
  UpdateTest() : calls_(CountCallsOf(client_, server_->address(), TransportChoice::kGrpc)) {}

  std::string StepAndPublish(const SaveOptions& options = {.delta = true}) {
    model_.Step();
    return Must(Publish("r", options)).checkpoint.id();
  }

  // Brings the targets to the run's latest, and returns the bytes that crossed the wire for them.
  uint64_t BringUpToDate(const std::vector<LoadTarget>& targets, const std::string& base_id,
                         v1::ByteOrder order = v1::BYTE_ORDER_LITTLE) {
    for (const char* method : {"Read", "ReadDifferences"}) calls_.Take(method);
    std::vector<MutableBytes> memory;
    std::vector<std::string> before;
    before.reserve(targets.size());
    for (const LoadTarget& target : targets)
      before.emplace_back(AsText(memory.emplace_back(target.into)));
    Update update = Must(Must(client_.Open("r"))->FetchUpdate(targets, base_id, {.order = order}));
    for (size_t i = 0; i < memory.size(); ++i) EXPECT_TRUE(AsText(memory[i]) == before[i]);
    for (int i = 0; i < 2; ++i) EXPECT_OK(update.Apply(memory)) << "a second time changes nothing";
    return calls_.Take("Read").bytes + calls_.Take("ReadDifferences").metadata_bytes;
  }

  uint64_t BringUpToDate(Tensors& held, const std::string& base_id = "") {
    const uint64_t bytes = BringUpToDate(DriftingModel::TargetsOf(held), base_id);
    EXPECT_TRUE(held == model_.tensors());
    return bytes;
  }

  CountingTransport& calls_;
};

TEST_F(UpdateTest, OnlyTheDifferenceIsFetchedHoweverTheCheckpointsAreStored) {
  std::string id = StepAndPublish();
  Tensors held = model_.tensors();
  for (const bool delta : {true, true, false, false, true}) {
    const std::string base = std::exchange(id, StepAndPublish({.delta = delta}));
    EXPECT_LT(BringUpToDate(held, base), model_.bytes() / 100);
  }
  EXPECT_LT(BringUpToDate(held, id), 1000) << "it is current";
}

TEST_F(UpdateTest, AReaderThatDoesNotKnowItsVersionFindsIt) {
  StepAndPublish();
  StepAndPublish();
  Tensors held = model_.tensors();
  for (int step = 0; step < 3; ++step) StepAndPublish();
  EXPECT_LT(BringUpToDate(held), model_.bytes() / 20);
}

TEST_F(UpdateTest, ChangedTensorsAndADeletedOrForeignVersionCostBytesButGiveTheRightValues) {
  std::string id = StepAndPublish();
  Tensors held = model_.tensors();
  held["w02"][77] ^= 1;
  const uint64_t bytes = BringUpToDate(held, std::exchange(id, StepAndPublish()));
  EXPECT_GT(bytes, 100 * kKiB);
  EXPECT_LT(bytes, 400 * kKiB);

  const std::string foreign = Must(Publish("other/r")).checkpoint.id();
  StepAndPublish();
  ASSERT_OK(Purge("r@2"));
  for (const std::string& base : {id, foreign}) {
    Tensors copy = held;
    EXPECT_GT(BringUpToDate(copy, base), model_.bytes() / 2);
  }
}

TEST_F(UpdateTest, ABigEndianReaderOfACastSliceGetsADifferenceToo) {
  const std::string base = StepAndPublish();
  const auto expected = [&] {
    std::string widened;
    for (size_t at = 2000; at < 2'002'000; at += 2)
      widened += ReverseEach(model_.tensors()["w03"].substr(at, 2), 2) + std::string(2, '\0');
    return widened;
  };
  std::string held = expected();
  StepAndPublish();
  const LoadTarget target = {"w03", AsMutableBytes(held), Box{{1000}, {1'000'000}},
                             v1::DTYPE_FLOAT32};
  EXPECT_LT(BringUpToDate({target}, base, v1::BYTE_ORDER_BIG), held.size() / 100);
  EXPECT_TRUE(held == expected());
}

TEST_F(UpdateTest, ReadersOfOneStepShareOneComputation) {
  const std::string base = StepAndPublish();
  const Tensors old = model_.tensors();
  StepAndPublish();
  std::vector<std::jthread> readers(6);
  for (std::jthread& reader : readers) {
    reader = std::jthread([&] {
      Tensors held = old;
      EXPECT_OK(Must(client_.Open("r"))
                    ->FetchUpdate(DriftingModel::TargetsOf(held), base,
                                  {.order = v1::BYTE_ORDER_LITTLE}));
    });
  }
  readers.clear();
  EXPECT_LE(server_->store().conversions().compared_slices, 8) << "the model has eight chunks";
}

TEST_F(UpdateTest, RotInTheReadersVersionIsPassedOverAndRotInTheNewOneIsReported) {
  const std::string base = StepAndPublish({});
  const std::vector<Path> older = Objects("segment");
  Tensors held = model_.tensors();
  StepAndPublish({});
  FlipBit(older[0], 1000);
  BringUpToDate(held, base);
  EXPECT_TRUE(Must(client_.List("r@1"))[0].damaged());

  const std::string id = Must(client_.List("r@2"))[0].id();
  const std::vector<Path> known = Objects("segment");
  StepAndPublish();
  for (const Path& path : Objects("segment")) {
    if (std::ranges::count(known, path) == 0) FlipBit(path, 100);
  }
  const auto update = Must(client_.Open("r"))->FetchUpdate(DriftingModel::TargetsOf(held), id);
  EXPECT_TRUE(Fails(update, StatusCode::kDataLoss, "default/r@3 is damaged"));
}

TEST_F(UpdateTest, APullOverAnOlderCopyFetchesOnlyTheDifference) {
  for (const char* name : {"model.safetensors", "model.pt"}) {
    const auto pull = [&](const Path& path) {
      calls_.Take("Read");
      Must(Pull(*Must(client_.Open("r")), path, {.strip_prefix = "w"}));
      return calls_.Take("Read").bytes;
    };
    StepAndPublish();
    EXPECT_GT(pull(folder_ / name), model_.bytes() / 2);
    for (int step = 0; step < 2; ++step) StepAndPublish();
    EXPECT_LT(pull(folder_ / name), 1000);
    pull(folder_ / "new" / name);
    const std::string expected = ReadWholeFile(folder_ / "new" / name);
    EXPECT_TRUE(ReadWholeFile(folder_ / name) == expected);

    FlipBit(folder_ / name, 3 * kMiB);
    EXPECT_LE(pull(folder_ / name), name == std::string("model.pt") ? model_.bytes() : kMiB);
    EXPECT_TRUE(ReadWholeFile(folder_ / name) == expected);
  }
}

}  // namespace

}  // namespace tensorkeep
