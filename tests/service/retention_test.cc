#include <cmath>

#include "tests/service/fixture.h"

namespace tensorkeep {
namespace {

using Steps = std::vector<uint64_t>;

class RetentionTest : public ServiceTest {
 protected:
  // One float32: the step's own, or a NaN.
  void SaveStep(uint64_t step, bool nan = false, const SaveOptions& options = {},
                const std::string& run = "r") {
    std::string value;
    AppendLittle(static_cast<uint32_t>(nan ? 0x7FC00000 : step), value);
    Must(client_.Save(fmt::format("{}@{}", run, step), SourceOf({{"w", value}}, v1::DTYPE_FLOAT32),
                      options));
  }

  Steps Kept(const std::string& run = "r") const {
    Steps steps;
    for (const std::string& name : Listed(run + "@")) steps.push_back(Must(ParseName(name)).step);
    return steps;
  }
};

TEST_F(RetentionTest, ACheckpointStaysIfAnyRuleKeepsIt) {
  Retain("r", [](v1::RetentionPolicy& policy) {
    policy.set_last(2);
    policy.set_every(5);
    policy.set_best(1);
    policy.set_metric("loss");
  });
  for (uint64_t step = 1; step <= 12; ++step)
    SaveStep(step, false, {.metrics = {{"loss", step == 3 ? 0.5 : 2.0}}});
  EXPECT_EQ(Kept(), (Steps{3, 5, 10, 11, 12}));
  EXPECT_EQ(Objects().size(), 5 * 3);
}

TEST_F(RetentionTest, BestWaitsForMetricsThatComeAfterTheCommit) {
  Retain("r", [](v1::RetentionPolicy& policy) {
    policy.set_best(1);
    policy.set_metric("accuracy");
    policy.set_higher_is_better(true);
  });
  for (uint64_t step = 1; step <= 5; ++step) SaveStep(step);
  EXPECT_EQ(Kept(), (Steps{1, 2, 3, 4, 5}));
  for (const auto& [name, accuracy] :
       std::map<std::string, double>{{"r@2", 0.5}, {"r@3", 0.9}, {"r@4", NAN}}) {
    v1::Metric metric;
    metric.set_name("accuracy");
    metric.set_value(accuracy);
    Label(name, [&](v1::LabelRequest& request) { *request.add_metrics() = metric; });
  }
  EXPECT_EQ(Kept(), (Steps{1, 3, 5}));
}

TEST_F(RetentionTest, AgeTakesAllButTheLastThatAJobCouldResumeFrom) {
  Retain("r", [](v1::RetentionPolicy& policy) { policy.set_max_age_seconds(3600); });
  SaveStep(1);
  Wait(std::chrono::minutes(40));
  SaveStep(2);
  SaveStep(3);
  Wait(std::chrono::minutes(40));
  EXPECT_EQ(Kept(), (Steps{2, 3}));
  Wait(std::chrono::days(400));
  EXPECT_EQ(Kept(), Steps{3});
}

TEST_F(RetentionTest, ThreeSavesWithNanDoNotPushOutTheHealthyOne) {
  KeepLast(3);
  for (uint64_t step = 1; step <= 6; ++step) SaveStep(step, /*nan=*/step > 2);
  EXPECT_EQ(Kept(), (Steps{2, 4, 5, 6}));
  EXPECT_EQ(Resolved("r@healthy"), "default/r@2");
  EXPECT_EQ(Resolved("r"), "default/r@6");
}

TEST_F(RetentionTest, ATagOrAReaderKeepsACheckpoint) {
  for (uint64_t step = 1; step <= 4; ++step) SaveStep(step);
  Label("r@1", [](v1::LabelRequest& request) { request.add_add_tags("release"); });
  std::unique_ptr<Checkpoint> reader = Must(client_.Open("r@2"));
  KeepLast(1);
  EXPECT_EQ(Kept(), (Steps{1, 2, 4}));
  reader.reset();
  EXPECT_EQ(Kept(), (Steps{1, 4}));
  Label("r@4", [](v1::LabelRequest& request) { request.add_add_tags("release"); });
  EXPECT_EQ(Kept(), Steps{4});
}

TEST_F(RetentionTest, ARunsOwnPolicyOutranksItsProjects) {
  KeepLast(1, "team/");
  KeepLast(2, "team/own");
  for (const char* run : {"team/own", "team/plain", "other/plain"}) {
    for (uint64_t step = 1; step <= 3; ++step) SaveStep(step, false, {}, run);
  }
  EXPECT_EQ(Kept("team/own"), (Steps{2, 3}));
  EXPECT_EQ(Kept("team/plain"), Steps{3});
  EXPECT_EQ(Kept("other/plain"), (Steps{1, 2, 3}));
}

TEST_F(RetentionTest, ADryRunTellsWhatARealOneFreesAndChangesNothing) {
  for (uint64_t step = 1; step <= 3; ++step) SaveStep(step);
  const uint64_t before = BytesOnDisk();
  const v1::RetainResponse told =
      Retain("r", [](v1::RetentionPolicy& policy) { policy.set_last(1); }, /*dry_run=*/true);
  Wait(std::chrono::minutes(1));
  EXPECT_EQ(Kept(), (Steps{1, 2, 3}));
  KeepLast(1);
  EXPECT_EQ(told.freed_bytes(), UsageOf().trash_bytes());
  for (const char* name : {"r@1", "r@2"}) ASSERT_OK(Purge(name));
  EXPECT_EQ(told.freed_bytes(), before - BytesOnDisk());
  EXPECT_EQ(Kept(), Steps{3});
}

TEST_F(RetentionTest, LatestIsTheSaveThatBeganLastNotTheOneThatEndedLast) {
  Upload slow = Must(client_.Begin("r@20", SourceOf({}).manifest()));
  SaveStep(10);
  ASSERT_OK(slow.Commit());
  EXPECT_EQ(Resolved("r@latest"), "default/r@10");
  EXPECT_EQ(Must(Save("r", {})).checkpoint.name(), "default/r@21");
}

TEST_F(RetentionTest, HealthySkipsWhatIsMarkedBadButNotInfThatWasAlwaysThere) {
  ASSERT_OK(client_.Save("r@1", SourceOf({{"w", FromHex("0000807f")}}, v1::DTYPE_FLOAT32)));
  SaveStep(2);
  Label("r@2", [](v1::LabelRequest& request) { request.set_marked_bad(true); });
  EXPECT_EQ(Resolved("r@healthy"), "default/r@1");
  EXPECT_EQ(Must(client_.List("r@1"))[0].inf_count(), 1);
}

TEST_F(RetentionTest, ARollbackFreesTheLaterStepsAndStopsSavesThatWouldUndoIt) {
  for (uint64_t step = 1; step <= 3; ++step) SaveStep(step);
  Upload in_flight = Must(client_.Begin("r@4", SourceOf({}).manifest()));
  EXPECT_EQ(Must(client_.Rollback("r@1")).superseded_count(), 2);
  EXPECT_TRUE(Fails(in_flight.Commit(), StatusCode::kFailedPrecondition, "aborted by a rollback"));
  EXPECT_EQ(Resolved("r"), "default/r@1");
  EXPECT_EQ(UsageOf().reclaimable_bytes(), 2 * UsageOf().stored_bytes() / 3);

  const Tensors second_try = {{"w", "new"}};
  EXPECT_EQ(Must(Save("r", second_try)).checkpoint.name(), "default/r@2");
  EXPECT_EQ(Must(LoadAll("r@2")), second_try);
  EXPECT_EQ(Kept(), (Steps{1, 3, 2}));
  KeepLast(5);
  EXPECT_EQ(Kept(), (Steps{1, 2}));
}

TEST_F(RetentionTest, ARollbackDeletesNothingUntilTheRunGoesOn) {
  KeepLast(5);
  for (uint64_t step = 1; step <= 3; ++step) SaveStep(step);
  ASSERT_OK(client_.Rollback("r@1"));
  EXPECT_EQ(Kept(), (Steps{1, 2, 3}));
  SaveStep(7);
  EXPECT_EQ(Kept(), (Steps{1, 7}));
}

TEST_F(RetentionTest, AnOverwriteNeverReplacesASaveThatBeganLater) {
  Upload older = Must(client_.Begin("r@7", SourceOf({}).manifest(), {.overwrite = true}));
  ASSERT_OK(Save("r@7", {{"w", "newer"}}));
  EXPECT_TRUE(Fails(older.Commit(), StatusCode::kAlreadyExists, "began after this one"));
}

TEST_F(RetentionTest, ATakenStepOrTagNeedsOverwriteEvenInARace) {
  Upload loser = Must(client_.Begin("r@1", SourceOf({}).manifest()));
  ASSERT_OK(Save("r@1", {{"w", "old"}}));
  EXPECT_TRUE(Fails(loser.Commit(), StatusCode::kAlreadyExists, "default/r@1 already exists"));
  ASSERT_OK(Save("r@best", {}));
  EXPECT_TRUE(
      Fails(Save("r@best", {}), StatusCode::kAlreadyExists, "default/r@best already exists"));

  const std::unique_ptr<Checkpoint> reader = Must(client_.Open("r@1"));
  ASSERT_OK(Save("r@1", {{"w", "new"}}, {.overwrite = true}));
  EXPECT_EQ(Must(LoadAll("r@1"))["w"], "new");
  EXPECT_EQ(Must(reader->LoadBytes("w")), "old");
}

TEST_F(RetentionTest, ADeletedCheckpointsSpaceWaitsForItsReaderOrTheirLease) {
  SaveStep(1);
  const std::unique_ptr<Checkpoint> reader = Must(client_.Open("r"));
  EXPECT_TRUE(Must(Purge("r")).being_read());
  EXPECT_TRUE(Listed().empty());
  EXPECT_TRUE(Objects("commit").empty());
  EXPECT_EQ(UsageOf().reclaimable_bytes(), BytesOnDisk());
  EXPECT_OK(reader->LoadBytes("w"));
  Wait(settings_.lease);
  EXPECT_EQ(BytesOnDisk(), 0);
  EXPECT_TRUE(Fails(reader->LoadBytes("w"), StatusCode::kNotFound, "was deleted"));
}

TEST_F(RetentionTest, ARepeatedDeleteOfLatestTakesOnlyOne) {
  for (uint64_t step = 1; step <= 3; ++step) SaveStep(step);
  EXPECT_TRUE(IsRefused(client_.Delete("r"), "has 3 checkpoints"));
  v1::DeleteRequest request;
  request.set_name("r@latest");
  request.set_key("once");
  for (int repeat = 0; repeat < 2; ++repeat)
    EXPECT_EQ(Must(client_.Delete(request)).names(0), "default/r@3");
  EXPECT_EQ(Kept(), (Steps{1, 2}));
}

}  // namespace
}  // namespace tensorkeep
