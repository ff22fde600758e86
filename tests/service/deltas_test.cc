#include <set>

#include "server/checkpoints/integrity/scrub.h"
#include "tests/service/counting_transport.h"
#include "tests/service/drifting_model.h"

namespace tensorkeep {

namespace {

class DeltasTest : public DriftingTest {
 protected:
  uint64_t StepAndPublish(const std::string& name = "r",
                          const SaveOptions& options = {.delta = true}) {
    model_.Step();
    return Must(Publish(name, options)).checkpoint.stored_bytes();
  }

  std::vector<bool> WhichAreDamaged() const {
    std::vector<bool> damaged;
    for (const v1::CheckpointInfo& info : Must(client_.List())) damaged.push_back(info.damaged());
    return damaged;
  }

  // Saves the model after a step, from a writer that has kept `previous`.
  SaveResult PublishWith(const Tensors& previous) {
    const auto kept = std::make_shared<MemorySource>(DriftingModel::AsSource(previous));
    return Must(Publish("r", {.delta = true, .previous = kept}));
  }
};

TEST_F(DeltasTest, AStepTakesLittleAndReadsBackByEveryPathOnceItsBaseIsDeleted) {
  ASSERT_OK(Publish());
  for (int step = 0; step < 3; ++step) EXPECT_LT(StepAndPublish(), model_.bytes() / 25);
  const std::string digest = Must(Publish("plain/r", {})).checkpoint.digest();
  EXPECT_EQ(Must(client_.List("r@4"))[0].digest(), digest);
  for (const char* name : {"plain/r", "r@1", "r@2", "r@3"}) ASSERT_OK(Purge(name));
  Restart();

  CountingTransport& calls = CountCallsOf(client_, server_->address());
  EXPECT_TRUE(Must(LoadModel("r")) == model_.tensors());
  EXPECT_EQ(calls.Take("Read").calls, 0) << "a load on the server's host reads deltas itself";
  CountCallsOf(client_, server_->address(), TransportChoice::kGrpc);
  EXPECT_TRUE(Must(LoadModel("r")) == model_.tensors());
  EXPECT_TRUE(Must(LoadModel("r", v1::BYTE_ORDER_BIG)) ==
              DriftingModel::BigEndian(model_.tensors()));

  std::string widened(4 * 1000, '\0');
  ASSERT_OK(Must(client_.Open("r"))
                ->Load({"w00", AsMutableBytes(widened), Box{{524'000}, {1000}}, v1::DTYPE_FLOAT32},
                       {.order = v1::BYTE_ORDER_LITTLE}));
  for (size_t i = 0; i < 1000; ++i)
    ASSERT_EQ(widened.substr(4 * i + 2, 2), model_.tensors()["w00"].substr(2 * (524'000 + i), 2));
  EXPECT_TRUE(Must(client_.Verify(Must(client_.List("r@4"))[0])).problems.empty());

  const uint64_t before = BytesOnDisk();
  EXPECT_EQ(UsageOf().stored_bytes(), before);
  EXPECT_EQ(Must(Purge("r@4")).freed_bytes(), before);
  EXPECT_EQ(BytesOnDisk(), 0);
}

TEST_F(DeltasTest, ABigEndianWriterStoresTheSameDeltas) {
  ASSERT_OK(Publish());
  model_.Step();
  const Tensors big = DriftingModel::BigEndian(model_.tensors());
  const SaveResult saved = Must(client_.Save(
      "other", DriftingModel::AsSource(big, v1::BYTE_ORDER_BIG), {.delta = true, .base = "r"}));
  EXPECT_EQ(saved.checkpoint.stored_bytes(), Must(Publish()).checkpoint.stored_bytes());
  EXPECT_TRUE(Must(LoadModel("other")) == model_.tensors());
}

TEST_F(DeltasTest, AWriterThatKeepsItsLastValuesSendsOnlyDifferences) {
  CountCallsOf(client_, server_->address(), TransportChoice::kGrpc);
  ASSERT_OK(Publish());
  for (int step = 0; step < 5; ++step) {
    const Tensors previous = model_.tensors();
    model_.Step();
    EXPECT_LT(PublishWith(previous).sent_bytes, model_.bytes() / 100);
  }
  EXPECT_TRUE(Must(LoadModel("r")) == model_.tensors());

  // These are close to the next values, but the server has never had them.
  model_.Step();
  Tensors unsaved = model_.tensors();
  unsaved.erase("w02");
  unsaved["w03"].resize(kMiB + 2);
  model_.Step();
  EXPECT_GT(PublishWith(unsaved).sent_bytes, model_.bytes() / 2);
  EXPECT_TRUE(Must(LoadModel("r")) == model_.tensors());
}

TEST_F(DeltasTest, TheProjectsDefaultAppliesUnlessASaveSaysOtherwise) {
  v1::ConfigureProjectRequest request;
  request.set_project("default");
  request.set_delta(true);
  ASSERT_TRUE(Must(client_.ConfigureProject(request)).project().delta());
  EXPECT_LT(StepAndPublish("r", {}), model_.bytes() * 3 / 4) << "deltas imply compression";
  EXPECT_LT(StepAndPublish("r", {}), model_.bytes() / 25);
  EXPECT_GT(StepAndPublish("r", {.delta = false}), model_.bytes());
  EXPECT_GT(StepAndPublish("r", {.reuse = false}), model_.bytes());
  EXPECT_TRUE(IsRefused(Publish("r", {.delta = true, .reuse = false}), "reuse"));
  EXPECT_TRUE(IsRefused(Publish("other/r", {.delta = true, .base = "r"}), "project other"));
}

TEST_F(DeltasTest, AFineTuneIsStoredAgainstItsBaseModelUnderLongerNamesAndInAnotherOrder) {
  ASSERT_OK(Publish("base", {}));
  model_.Step(10);
  Tensors tuned = {{"head", RandomBytes(1000, 1)}};
  for (int i = 9; const auto& [name, bytes] : model_.tensors())
    tuned[fmt::format("model.{}.{}", i--, name)] = bytes;
  const SaveOptions options = {.delta = true, .base = "base"};
  const SaveResult saved = Must(client_.Save("tuned", DriftingModel::AsSource(tuned), options));
  EXPECT_LT(saved.checkpoint.stored_bytes(), model_.bytes() / 12);
  EXPECT_TRUE(Must(LoadModel("tuned")) == tuned);
}

TEST_F(DeltasTest, ExportedWeightsFindTheirBaseInATrainingState) {
  Tensors state;
  for (const auto& [name, bytes] : model_.tensors()) state["model." + name] = bytes;
  ASSERT_OK(client_.Save("base", DriftingModel::AsSource(state)));
  model_.Step(10);
  const SaveResult saved = Must(Publish("exported", {.delta = true, .base = "base"}));
  EXPECT_LT(saved.checkpoint.stored_bytes(), model_.bytes() / 12);
  EXPECT_TRUE(Must(LoadModel("exported")) == model_.tensors());
}

TEST_F(DeltasTest, ValuesThatShareNothingTakeNoMoreThanCompressedAndKeepNoBase) {
  ASSERT_OK(Publish());
  model_ = DriftingModel({2 * kMiB + 1000, 100, 300 * kKiB, 3 * kMiB}, /*seed=*/2);
  const uint64_t stored = Must(Publish()).checkpoint.stored_bytes();
  ASSERT_OK(Purge("r@1"));
  EXPECT_EQ(BytesOnDisk(), stored);
  EXPECT_EQ(stored, Must(Publish("other/r", {.compress = true})).checkpoint.stored_bytes());
}

TEST_F(DeltasTest, ALongRunStartsNewBasesAndItsLastCheckpointKeepsLittleAlive) {
  model_ = DriftingModel(std::vector<uint64_t>(24, 32 * kKiB));
  KeepLast(1);
  std::mt19937_64 random(1);
  uint64_t total = 0;
  constexpr uint64_t kSaves = 150;
  for (uint64_t save = 0; save < kSaves; ++save) {
    total += StepAndPublish();
    // Now and then a tensor starts anew, so that the bases come to lie in many objects.
    if (save % 4 == 0) {
      model_.tensors()[fmt::format("w{:02}", random() % 24)] =
          DriftingModel({32 * kKiB}, random()).tensors()["w00"];
    }
    ASSERT_LE(BytesOnDisk(), 3 * model_.bytes()) << "after save " << save;
  }
  EXPECT_LT(total, kSaves * model_.bytes() / 8);
  ASSERT_OK(Publish());
  EXPECT_TRUE(Must(LoadModel("r")) == model_.tensors());
}

TEST_F(DeltasTest, ANewBaseStartsOnceDeltasHaveGrownPastTheAverage) {
  model_ = DriftingModel({kMiB});
  std::vector<uint64_t> sizes = {Must(Publish()).checkpoint.stored_bytes()};
  do {
    model_.Step(20);
    sizes.push_back(Must(Publish()).checkpoint.stored_bytes());
    ASSERT_LT(sizes.size(), 60);
  } while (sizes.back() < sizes[0] * 9 / 10);
  EXPECT_GT(sizes.size(), 10);
  EXPECT_LT(sizes[sizes.size() - 2], sizes[0] / 2) << "deltas were still far smaller than a base";
  model_.Step(20);
  EXPECT_LT(Must(Publish()).checkpoint.stored_bytes(), sizes[1] * 11 / 10);
}

TEST_F(DeltasTest, UnchangedDeltasAndCopiesShareTheirBytesAndKeepTheBaseAlive) {
  ASSERT_OK(Publish());
  StepAndPublish();
  EXPECT_LE(Must(Publish()).checkpoint.stored_bytes(), 16 * kKiB);
  const SaveResult copied = Must(client_.Copy(*Must(client_.Open("r@2")), "copy"));
  EXPECT_EQ(copied.sent_bytes, 0);
  EXPECT_LE(copied.checkpoint.stored_bytes(), 16 * kKiB);
  ASSERT_OK(client_.Copy(*Must(client_.Open("r@2")), "other/copy"));
  for (const char* name : {"r@1", "r@2", "r@3"}) ASSERT_OK(Purge(name));
  EXPECT_TRUE(Must(LoadModel("copy")) == model_.tensors());
  ASSERT_OK(Purge("copy"));
  EXPECT_TRUE(Must(LoadModel("other/copy")) == model_.tensors());
}

TEST_F(DeltasTest, TheEstimateIsExactWhereItSamplesEveryChunk) {
  ASSERT_OK(Publish());
  for (int step = 0; step < 3; ++step) {
    const std::string frozen = model_.tensors()["w00"];
    model_.Step();
    if (step > 0) model_.tensors()["w00"] = frozen;
    const auto estimate =
        Must(client_.Estimate("r", DriftingModel::AsSource(model_.tensors()), {.delta = true}));
    EXPECT_TRUE(estimate.deltas());
    EXPECT_EQ(estimate.total().expected_stored_bytes(), Must(Publish()).checkpoint.stored_bytes());
  }
}

TEST_F(DeltasTest, RotInABaseMarksAllThatItReachesAndNoNewDeltaIsBuiltOnIt) {
  CountCallsOf(client_, server_->address(), TransportChoice::kGrpc);
  ASSERT_OK(Publish("r", {.compress = false, .delta = true}));
  const std::vector<Path> bases = Objects("segment");
  for (int step = 0; step < 2; ++step) StepAndPublish();
  ASSERT_OK(Publish("whole", {}));
  FlipBit(bases[0], 1000);

  const Tensors previous = model_.tensors();
  model_.Step();
  PublishWith(previous);
  EXPECT_EQ(WhichAreDamaged(), (std::vector{true, true, true, false, false}));
  EXPECT_TRUE(Must(LoadModel("r@4")) == model_.tensors());
  EXPECT_TRUE(absl::IsDataLoss(LoadModel("r@2").status()));
  EXPECT_EQ(Must(client_.Verify(Must(client_.List("r@3"))[0])).damaged_objects,
            std::set{bases[0].filename().string()});
}

TEST_F(DeltasTest, ABaseIsRepairedAfterItsOwnCheckpointHasGone) {
  ASSERT_OK(Publish());
  const Path base = Objects("segment")[0];
  const std::string sound = ReadWholeFile(base);
  StepAndPublish();
  ASSERT_OK(Purge("r@1"));
  FlipBit(base, 1000);
  const auto repair = [&](const std::string& copy) {
    return client_.Repair(base.filename(), copy.size(), [&](uint64_t offset, MutableBytes into) {
      CopyBytes(AsBytes(copy).subspan(offset, into.size()), into);
      return OkStatus();
    });
  };
  EXPECT_TRUE(absl::IsDataLoss(repair(ReadWholeFile(base))));
  ASSERT_OK(repair(sound));
  EXPECT_TRUE(Must(LoadModel("r")) == model_.tensors());
}

TEST_F(DeltasTest, TheScrubReadsABaseOnceForAllItsDeltas) {
  ASSERT_OK(Publish());
  const Path base = Objects("segment")[0];
  const auto reads_of_base = [&] {
    uint64_t reads = 0;
    os_.Advance(std::chrono::days(8));
    os_.SetHook([&](std::string_view operation, const Path& path) {
      reads += operation == "read" && path == base ? 1 : 0;
      return OkStatus();
    });
    EXPECT_OK(
        server::Scrubber{server_->store(), [](auto) { return OkStatus(); }, [](auto&) {}}.Run());
    os_.SetHook(nullptr);
    return reads;
  };
  const uint64_t alone = reads_of_base();
  for (int step = 0; step < 4; ++step) StepAndPublish();
  EXPECT_EQ(reads_of_base(), alone);
}

TEST_F(DeltasTest, ABaseThatIsDeletedInTheMiddleOfASaveHarmsNothing) {
  for (const bool keeps_previous : {false, true}) {
    const std::string base = Must(Publish()).checkpoint.name();
    const Tensors previous = model_.tensors();
    model_.Step();
    // The segment has taken its deltas by the time it is synced, and has yet to be recorded.
    std::once_flag once;
    os_.SetWaitingHook([&](std::string_view operation, const Path& path) {
      if (operation == "sync" && path.extension() == ".segment")
        std::call_once(once, [&] { EXPECT_OK(Purge(base)); });
      return OkStatus();
    });
    client_ = Client(
        {.server = server_->address(), .parallelism = 1, .transport = TransportChoice::kGrpc});
    const SaveResult saved = keeps_previous ? PublishWith(previous) : Must(Publish());
    os_.SetHook(nullptr);
    EXPECT_TRUE(Must(LoadModel("r")) == model_.tensors());
    EXPECT_EQ(BytesOnDisk(), saved.checkpoint.stored_bytes());
    ASSERT_OK(Purge("r"));
  }
}

}  // namespace

}  // namespace tensorkeep
