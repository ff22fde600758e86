#include <atomic>
#include <latch>
#include <thread>

#include "tests/service/fixture.h"

namespace tensorkeep {
namespace {

class QuotaTest : public ServiceTest {
 protected:
  uint64_t MaxStored(const Tensors& tensors) const {
    return Must(client_.Estimate("", SourceOf(tensors).manifest())).total().max_stored_bytes();
  }

  const Tensors model_ = {{"w", RandomBytes(100'000, 1)}};
};

TEST_F(QuotaTest, TheMaximumIsExactlyWhatTheDiskThenHolds) {
  std::mt19937_64 random(1);
  for (int round = 0; round < 12; ++round) {
    Tensors tensors;
    for (uint64_t i = Between(random, 0, 150); i > 0; --i) {
      tensors[std::to_string(i)] =
          RandomBytes(Between(random, 0, i == 1 ? 5 * kMiB : 200), random());
    }
    const uint64_t before = BytesOnDisk();
    const SaveResult saved =
        Must(Save(fmt::format("r{}", round), tensors, {.compress = round % 2 == 0}));
    ASSERT_EQ(BytesOnDisk() - before, MaxStored(tensors)) << round;
    ASSERT_EQ(saved.checkpoint.stored_bytes(), MaxStored(tensors));
  }
  EXPECT_EQ(UsageOf().stored_bytes(), BytesOnDisk());
}

TEST_F(QuotaTest, OfSixtyFourRacersForRoomForTenExactlyTenCommit) {
  const uint64_t each = MaxStored(model_);
  SetQuota(10 * each + each / 2);
  std::atomic<int> objects_created = 0;
  os_.SetHook([&](std::string_view operation, const Path&) {
    objects_created += operation == "create" ? 1 : 0;
    return OkStatus();
  });

  std::vector<Status> results(64);
  std::latch start(64);
  std::vector<std::jthread> racers;
  racers.reserve(results.size());
  for (size_t i = 0; i < results.size(); ++i) {
    racers.emplace_back([&, i] {
      const Client own({.server = server_->address(),
                        .parallelism = 1,
                        .connect_for = std::chrono::seconds(120)});
      start.arrive_and_wait();
      results[i] = own.Save(fmt::format("racer{}", i), SourceOf(model_)).status();
    });
  }
  racers.clear();
  os_.SetHook(nullptr);

  std::erase(results, OkStatus());
  EXPECT_EQ(results.size(), 54);
  for (const Status& refusal : results) {
    EXPECT_TRUE(
        Fails(refusal, StatusCode::kResourceExhausted, fmt::format("({} bytes), and", each)));
    EXPECT_TRUE(Fails(refusal, StatusCode::kResourceExhausted,
                      fmt::format("({} bytes) is available", each / 2)));
  }
  EXPECT_EQ(Listed().size(), 10);
  EXPECT_EQ(objects_created, 10 * 3) << "a refused save wrote something";
}

TEST_F(QuotaTest, AnAdmittedSaveCompletesAtExactlyItsQuotaThoughEverySegmentFailsOnce) {
  Tensors tiny;
  for (uint64_t i = 0; i < 3000; ++i) tiny[std::to_string(i)] = RandomBytes(i % 5, i);
  for (const Tensors& tensors : {Tensors{{"noise", RandomBytes(9 * kMiB + 1, 2)}}, tiny}) {
    SetQuota(MaxStored(tensors) - 1);
    EXPECT_TRUE(absl::IsResourceExhausted(Save("r", tensors, {.compress = true}).status()));
    SetQuota(MaxStored(tensors));
    os_.SetHook([syncs = 0](std::string_view operation, const Path& path) mutable {
      const bool fail = operation == "sync" && path.extension() == ".segment" && syncs++ % 2 == 0;
      return fail ? Error(StatusCode::kUnavailable, "injected") : OkStatus();
    });
    const SaveResult saved = Must(Save("r", tensors, {.compress = true}));
    EXPECT_GT(saved.sent_bytes, saved.checkpoint.logical_bytes());
    EXPECT_EQ(BytesOnDisk(), MaxStored(tensors));
    EXPECT_TRUE(Must(LoadAll("r")) == tensors);
    ASSERT_OK(Purge("r"));
  }
}

TEST_F(QuotaTest, AnAbandonedUploadsSpaceReturnsWhenItsLeaseEnds) {
  SetQuota(MaxStored(model_));
  Upload abandoned = Must(client_.Begin("r", SourceOf(model_).manifest()));
  ASSERT_OK(abandoned.Write(SourceOf(model_)));
  abandoned.Detach();
  Wait(settings_.lease - std::chrono::seconds(30));
  EXPECT_EQ(UsageOf().stored_bytes() + UsageOf().reserved_bytes(), MaxStored(model_));
  EXPECT_TRUE(absl::IsResourceExhausted(Save("r", model_).status()));

  Wait(std::chrono::seconds(30));
  EXPECT_EQ(BytesOnDisk(), 0);
  EXPECT_TRUE(Fails(abandoned.Commit(), StatusCode::kFailedPrecondition, "its lease ran out"));
  EXPECT_OK(Save("r", model_));
}

TEST_F(QuotaTest, ARestartedJobTakesBackItsOwnReservation) {
  SetQuota(MaxStored(model_));
  Upload before_the_crash = Must(client_.Begin("r", SourceOf(model_).manifest()));
  EXPECT_TRUE(absl::IsResourceExhausted(Save("other", model_, {.abort_older = true}).status()));
  EXPECT_TRUE(absl::IsResourceExhausted(
      Save("r", {{"w", RandomBytes(kMiB, 1)}}, {.abort_older = true}).status()));
  EXPECT_OK(before_the_crash.Write(SourceOf(model_))) << "a save that was refused aborted it";
  EXPECT_OK(Save("r", model_, {.abort_older = true}));
  EXPECT_TRUE(
      Fails(before_the_crash.Commit(), StatusCode::kFailedPrecondition, "aborted by a newer save"));
}

TEST_F(QuotaTest, TheCapacityBindsAllProjectsAndDeletionFreesIt) {
  settings_.capacity_bytes = 2 * MaxStored(model_) - 1;
  Restart();
  ASSERT_OK(Save("a/r", model_));
  const v1::EstimateResponse estimate = Must(client_.Estimate("b/r", SourceOf(model_)));
  EXPECT_FALSE(estimate.fits());
  EXPECT_EQ(estimate.available_bytes(), MaxStored(model_) - 1);
  EXPECT_TRUE(estimate.has_expected_seconds());
  EXPECT_TRUE(Fails(Save("b/r", model_), StatusCode::kResourceExhausted, "the server's capacity"));
  EXPECT_EQ(Must(Purge("a/r")).freed_bytes(), MaxStored(model_));
  EXPECT_EQ(BytesOnDisk(), 0);
  EXPECT_OK(Save("b/r", model_));
}

TEST_F(QuotaTest, TheDisksFreeSpaceIsNotPromisedTwice) {
  os_.SetSpace({.total_bytes = 64 * kMiB, .free_bytes = 4 * kMiB + 3 * MaxStored(model_) / 2});
  const Upload first = Must(client_.Begin("a/r", SourceOf(model_).manifest()));
  EXPECT_TRUE(Fails(Save("b/r", model_), StatusCode::kResourceExhausted,
                    "the free space on the server's disk"));
}

TEST_F(QuotaTest, SteadyGrowthGivesTheTimeUntilFull) {
  SetQuota(10 * MaxStored(model_));
  ASSERT_OK(Save("r", model_));
  EXPECT_FALSE(Must(client_.GetUsage()).projects(0).has_seconds_until_full());
  for (int hour = 0; hour < 3; ++hour) {
    Wait(std::chrono::hours(1));
    ASSERT_OK(Save("r", model_, {.reuse = false}));
  }
  EXPECT_NEAR(Must(client_.GetUsage()).projects(0).seconds_until_full() / 3600, 6, 0.1);
}

}  // namespace
}  // namespace tensorkeep
