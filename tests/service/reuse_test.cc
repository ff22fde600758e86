#include "server/checkpoints/integrity/scrub.h"
#include "tests/service/fixture.h"

namespace tensorkeep {
namespace {

class ReuseTest : public ServiceTest {
 protected:
  ReuseTest() {
    for (uint64_t i = 0; i < kTensors; ++i)
      model_[fmt::format("{:03}", i)] = RandomBytes(kTensorBytes, i);
  }

  void Change(uint64_t tensor) { model_[fmt::format("{:03}", tensor)][0] += 1; }

  // Counts the server's reads of segments, of which a chunk takes one.
  uint64_t ReadsDuring(const std::function<void()>& work) {
    uint64_t reads = 0;
    os_.SetHook([&](std::string_view operation, const Path& path) {
      reads += operation == "read" && path.extension() == ".segment" ? 1 : 0;
      return OkStatus();
    });
    work();
    os_.SetHook(nullptr);
    return reads;
  }

  // Three segments.
  static constexpr uint64_t kTensors = 192;
  static constexpr uint64_t kTensorBytes = 64 * kKiB;
  Tensors model_;
};

TEST_F(ReuseTest, OnlyWhatChangedIsSentAndStoredAndTheBaseCanGo) {
  ASSERT_OK(Save("r", model_));
  for (const uint64_t tensor : {3, 100}) Change(tensor);
  const uint64_t expected =
      Must(client_.Estimate("r", SourceOf(model_))).total().expected_stored_bytes();
  const SaveResult saved = Must(Save("r", model_));
  EXPECT_EQ(saved.sent_bytes, 2 * kTensorBytes);
  EXPECT_LT(saved.checkpoint.stored_bytes(), 3 * kTensorBytes);
  EXPECT_EQ(saved.checkpoint.stored_bytes(), expected);
  EXPECT_EQ(saved.checkpoint.digest(), Must(Save("other/r", model_)).checkpoint.digest());

  const uint64_t before = BytesOnDisk();
  const uint64_t freed = Must(Purge("r@1")).freed_bytes();
  EXPECT_EQ(freed, before - BytesOnDisk());
  EXPECT_LT(freed, kTensorBytes);
  Restart();
  EXPECT_TRUE(Must(LoadAll("r")) == model_);
  ASSERT_OK(Purge("r"));
  ASSERT_OK(Purge("other/r"));
  EXPECT_EQ(BytesOnDisk(), 0);
}

TEST_F(ReuseTest, ASegmentThatIsMostlyStaleIsCopiedFromAndFreed) {
  ASSERT_OK(Save("r", model_));
  for (uint64_t tensor = 0; tensor < 40; ++tensor) Change(tensor);
  EXPECT_EQ(Must(Save("r", model_)).sent_bytes, 40 * kTensorBytes);
  EXPECT_GT(Must(Purge("r@1")).freed_bytes(), 64 * kTensorBytes);
  EXPECT_TRUE(Must(LoadAll("r")) == model_);
}

TEST_F(ReuseTest, AnIdenticalSaveIsFlaggedAndCostsAlmostNothingEvenWithEqualTensors) {
  for (uint64_t tensor = 0; tensor < kTensors; tensor += 4)
    model_[fmt::format("{:03}", tensor)] = RandomBytes(kTensorBytes, 0);
  ASSERT_OK(Save("r", model_));
  const SaveResult again = Must(Save("r", model_));
  EXPECT_EQ(again.sent_bytes, 0);
  EXPECT_LT(again.checkpoint.stored_bytes(), kTensorBytes);
  EXPECT_EQ(again.checkpoint.identical_to(), "default/r@1");
  Change(7);
  EXPECT_EQ(Must(Save("r", model_)).checkpoint.identical_to(), "");
}

TEST_F(ReuseTest, ABigEndianWriterClaimsWhatALittleEndianOneStored) {
  const std::string little = RandomBytes(kMiB, 1);
  ASSERT_OK(client_.Save("r", SourceOf({{"w", little}}, v1::DTYPE_INT32)));
  const std::string big = ReverseEach(little, 4);
  CheckpointBuilder builder(v1::BYTE_ORDER_BIG);
  builder.AddTensor("w", v1::DTYPE_FLOAT32, {kMiB / 4}, AsBytes(big));
  const SaveResult saved = Must(client_.Save("other-run", Must(builder.Build()), {.base = "r"}));
  EXPECT_EQ(saved.sent_bytes, 0);
  EXPECT_GT(saved.checkpoint.nan_count(), 0) << "the same bits are now floats";
}

TEST_F(ReuseTest, ABaseInAnotherProjectIsNotUsed) {
  ASSERT_OK(Save("a/r", model_));
  EXPECT_GE(Must(Save("b/r", model_, {.base = "a/r"})).checkpoint.stored_bytes(),
            kTensors * kTensorBytes);
}

TEST_F(ReuseTest, RotIsNotInherited) {
  ASSERT_OK(Save("r", model_));
  std::string rotten = ReadWholeFile(Objects("segment")[0]);
  rotten[1000] ^= 1;
  WriteWholeFile(Objects("segment")[0], rotten);
  EXPECT_EQ(Must(Save("r", model_)).sent_bytes, 64 * kTensorBytes);
  EXPECT_TRUE(Must(LoadAll("r@2")) == model_);
  EXPECT_TRUE(Must(client_.List("r@1"))[0].damaged());
}

TEST_F(ReuseTest, RotThatFollowsACheckIsNotInheritedEither) {
  ASSERT_OK(Save("r", model_));
  const Path shared = Objects("segment")[0];
  ASSERT_OK(Save("r", model_));
  FlipBit(shared, 1000);
  EXPECT_EQ(Must(Save("r", model_)).sent_bytes, 64 * kTensorBytes);
  EXPECT_TRUE(Must(LoadAll("r@3")) == model_);
}

TEST_F(ReuseTest, AnUnchangedSaveReadsItsBaseOnlyIfNothingHasLately) {
  settings_.recheck_after = std::chrono::hours(1);
  Restart();
  const auto save = [&] { EXPECT_EQ(Must(Save("r", model_)).sent_bytes, 0); };
  ASSERT_OK(Save("r", model_));
  const uint64_t whole = ReadsDuring(save);
  const uint64_t indexes = 3;
  EXPECT_GT(whole, indexes) << "being written is not being checked";
  for (int i = 0; i < 2; ++i) {
    os_.Advance(std::chrono::minutes(25));
    EXPECT_EQ(ReadsDuring(save), indexes);
  }
  os_.Advance(std::chrono::minutes(25));
  EXPECT_EQ(ReadsDuring(save), whole) << "a save that read nothing checked nothing";
  os_.Advance(std::chrono::hours(2));
  Must(client_.Verify(Must(client_.List("r@latest"))[0]));
  EXPECT_EQ(ReadsDuring(save), indexes);
  EXPECT_TRUE(Must(LoadAll("r")) == model_);
}

TEST_F(ReuseTest, ASaveThatTrustsACheckStillCountsNanByItsOwnDtype) {
  settings_.recheck_after = std::chrono::hours(1);
  Restart();
  const Tensors bits = {{"w", RandomBytes(kMiB, 1)}};
  for (int i = 0; i < 2; ++i) ASSERT_OK(client_.Save("r", SourceOf(bits, v1::DTYPE_INT32)));
  const auto as_floats = [&](const std::string& run) {
    return Must(client_.Save(run, SourceOf(bits, v1::DTYPE_FLOAT32))).checkpoint;
  };
  const v1::CheckpointInfo fresh = as_floats("other/r");
  for (int i = 0; i < 2; ++i) {
    const v1::CheckpointInfo reused = as_floats("r");
    EXPECT_EQ(reused.nan_count(), fresh.nan_count());
    EXPECT_EQ(reused.digest(), fresh.digest());
  }
}

TEST_F(ReuseTest, TheScrubReadsASharedChunkOnceAndMarksAllThatShareItsRot) {
  const server::Scrubber scrubber = {server_->store(), [](auto) { return OkStatus(); },
                                     [](auto&) {}};
  const auto scrub = [&] {
    os_.Advance(std::chrono::days(8));
    EXPECT_OK(scrubber.Run());
  };
  ASSERT_OK(Save("r", model_));
  const Path shared = Objects("segment")[0];
  const uint64_t for_one = ReadsDuring(scrub);
  for (int i = 0; i < 5; ++i) ASSERT_OK(Save("r", model_));
  EXPECT_EQ(ReadsDuring(scrub), for_one + uint64_t{5} * 3) << "each copy adds three indexes";
  FlipBit(shared, 1000);
  scrub();
  for (const v1::CheckpointInfo& info : Must(client_.List())) EXPECT_TRUE(info.damaged());
}

TEST_F(ReuseTest, DamageMarksJustTheCheckpointsThatShareTheChunk) {
  model_.erase(model_.find("064"), model_.end());
  ASSERT_OK(Save("r@1", model_));
  const Path shared = Objects("segment")[0];
  ASSERT_OK(Save("r@2", model_));
  Change(0);
  ASSERT_OK(Save("r@3", model_));
  std::string rotten = ReadWholeFile(shared);
  rotten[1000] ^= 1;
  WriteWholeFile(shared, rotten);

  EXPECT_TRUE(absl::IsDataLoss(LoadAll("r@2").status()));
  std::vector<bool> damaged;
  for (const v1::CheckpointInfo& info : Must(client_.List())) damaged.push_back(info.damaged());
  EXPECT_EQ(damaged, (std::vector{true, true, false}));
}

TEST_F(ReuseTest, ABaseThatIsDeletedInTheMiddleOfASaveHarmsNothing) {
  ASSERT_OK(Save("r", model_));
  const Client one_at_a_time({.server = server_->address(), .parallelism = 1});
  std::once_flag once;
  const Control delete_base = {
      .on_progress = [&](Progress) { std::call_once(once, [&] { EXPECT_OK(Purge("r@1")); }); }};
  EXPECT_EQ(Must(one_at_a_time.Save("r", SourceOf(model_), {.control = delete_base})).sent_bytes,
            128 * kTensorBytes);
  EXPECT_TRUE(Must(LoadAll("r")) == model_);
}

TEST_F(ReuseTest, TwoHundredSavesWithScatteredChangesStayWithinTwiceTheLiveBytes) {
  constexpr uint64_t kSmall = 8 * kKiB;
  for (auto& [name, bytes] : model_) bytes.resize(kSmall);
  settings_.segment_bytes = kMiB;
  Restart();
  v1::RetainRequest keep_two;
  keep_two.set_scope("r");
  keep_two.mutable_policy()->set_last(2);
  ASSERT_OK(client_.Retain(keep_two));

  std::mt19937_64 random(1);
  for (int save = 0; save < 200; ++save) {
    std::set<uint64_t> changed;
    while (changed.size() < 10) changed.insert(Between(random, 0, kTensors - 1));
    for (const uint64_t tensor : changed) Change(tensor);
    ASSERT_OK(Save("r", model_));
    ASSERT_LE(BytesOnDisk(), 2 * (kTensors + changed.size()) * kSmall) << "after save " << save;
  }
  EXPECT_TRUE(Must(LoadAll("r")) == model_);
}

}  // namespace
}  // namespace tensorkeep
