#include <random>

#include "tests/service/fixture.h"

namespace tensorkeep {
namespace {

using std::chrono::milliseconds;

class WatchTest : public ServiceTest {
 protected:
  static constexpr uint64_t kSize = 100'000;

  StatusOr<SaveResult> SaveNew(const std::string& name, const SaveOptions& options = {}) {
    return Save(name, {{"w", RandomBytes(kSize, ++seed_)}}, options);
  }

  void SaveSteps(uint64_t first, uint64_t last) {
    for (uint64_t step = first; step <= last; ++step)
      Must(SaveNew(fmt::format("r@{}", step),
                   {.metrics = {{"loss", 1.0 / static_cast<double>(step)}}}));
  }

  static std::optional<v1::WatchResponse> Next(Watcher& watcher) {
    return Must(watcher.Next(milliseconds(0)));
  }

  // The names of all that the watcher has waiting.
  static Names Drain(Watcher& watcher) {
    Names names;
    while (const auto next = Next(watcher)) names.push_back(next->checkpoint().name());
    return names;
  }

  // Each point as STEP, with "<PARENT", and "x" if it is superseded or "-" if it is only removed.
  std::string Curve() const {
    std::map<std::string, uint64_t> steps;
    std::string text;
    for (const v1::MetricPoint& point : Must(client_.ListMetrics("r"))) {
      steps[point.id()] = point.step();
      text += fmt::format("{}{}", text.empty() ? "" : " ", point.step());
      if (!point.parent_id().empty()) text += fmt::format("<{}", steps.at(point.parent_id()));
      if (point.superseded() || point.removed()) text += point.superseded() ? "x" : "-";
    }
    return text;
  }

  uint32_t seed_ = 0;
};

TEST_F(WatchTest, ASlowWatcherGetsEveryNewCheckpointAndThenRetentionResumes) {
  KeepLast(1);
  SaveSteps(1, 1);
  const auto watcher = Must(client_.Watch("r"));
  SaveSteps(2, 5);
  EXPECT_EQ(Listed(), (Names{"default/r@2", "default/r@3", "default/r@4", "default/r@5"}));
  for (const char* name : {"default/r@2", "default/r@3"}) {
    EXPECT_EQ(Next(*watcher).value_or(v1::WatchResponse()).checkpoint().name(), name);
    EXPECT_EQ(Listed()[0], name);
  }
  EXPECT_EQ(Drain(*watcher), (Names{"default/r@4", "default/r@5"}));
  EXPECT_EQ(Listed(), Names{"default/r@5"});
  EXPECT_EQ(Trashed(), Names{});
}

TEST_F(WatchTest, CheckpointsComeInTheOrderOfTheirCommitsWhateverTheClockSays) {
  const auto watcher = Must(client_.Watch("r"));
  const Tensors tensors = {{"w", RandomBytes(9, 1)}};
  const MemorySource source = SourceOf(tensors);
  Upload slow = Must(client_.Begin("r@1", source.manifest()));
  Must(slow.Write(source));
  Must(SaveNew("r@2"));
  EXPECT_EQ(Drain(*watcher), Names{"default/r@2"});
  Wait(std::chrono::hours(-1));
  Must(slow.Commit());
  EXPECT_EQ(Drain(*watcher), Names{"default/r@1"});
}

TEST_F(WatchTest, AWatchAndItsHoldsOutliveARestartAndACursorOutlivesItsWatcher) {
  KeepLast(1);
  auto watcher = Must(client_.Watch("r"));
  SaveSteps(1, 2);
  Restart();
  SaveSteps(3, 4);
  const std::string cursor = Next(*watcher).value_or(v1::WatchResponse()).checkpoint().cursor();
  watcher.reset();
  EXPECT_EQ(Listed(), Names{"default/r@4"});

  const v1::WatchResponse next =
      Next(*Must(client_.Watch("r", {.after = cursor}))).value_or(v1::WatchResponse());
  EXPECT_EQ(next.checkpoint().name(), "default/r@4");
  EXPECT_EQ(Names(next.missed().begin(), next.missed().end()),
            (Names{"default/r@2", "default/r@3"}));

  // The names are forgotten after a day, and the count is not.
  Wait(std::chrono::days(2));
  const v1::WatchResponse late =
      Next(*Must(client_.Watch("r", {.after = cursor}))).value_or(v1::WatchResponse());
  EXPECT_EQ(late.missed_count(), 2);
}

TEST_F(WatchTest, ACursorWorksInARunThatWasEmptiedAndForgotten) {
  SaveSteps(1, 3);
  const std::string cursor = Must(client_.List("r@3"))[0].cursor();
  Must(Purge("r@1..3"));
  Wait(std::chrono::days(2));
  SaveSteps(1, 1);
  EXPECT_EQ(Drain(*Must(client_.Watch("r", {.after = cursor}))), Names{"default/r@1"});
}

TEST_F(WatchTest, WaitingCheckpointsGiveWayToAnySaveButTheOneInHandDoesNot) {
  KeepLast(1);
  const auto watcher = Must(client_.Watch("r"));
  SaveSteps(1, 4);
  const uint64_t each = UsageOf().stored_bytes() / 4;
  SetQuota(4 * each);
  EXPECT_TRUE(Next(*watcher));
  EXPECT_EQ(Must(client_.GetUsage("default")).projects(0).available_bytes(), 2 * each);
  EXPECT_EQ(Save("other", {{"w", RandomBytes(3 * kSize, 0)}}).status().code(),
            StatusCode::kResourceExhausted);
  EXPECT_EQ(Listed().size(), 4);

  Must(SaveNew("other@1"));
  EXPECT_EQ(Listed("r@"), (Names{"default/r@1", "default/r@3", "default/r@4"}));
  const v1::WatchResponse next = Next(*watcher).value_or(v1::WatchResponse());
  EXPECT_EQ(next.checkpoint().name(), "default/r@3");
  EXPECT_EQ(next.missed_count(), 1);
  EXPECT_EQ(Names(next.missed().begin(), next.missed().end()), Names{"default/r@2"});
}

TEST_F(WatchTest, AWatcherThatDiesHoldsNothingAfterItsLease) {
  KeepLast(1);
  const auto watcher = Must(client_.Watch("r"));
  SaveSteps(1, 3);
  Wait(settings_.lease + std::chrono::seconds(1));
  SaveSteps(4, 4);
  EXPECT_EQ(Listed(), Names{"default/r@4"});
  EXPECT_EQ(Next(*watcher).value_or(v1::WatchResponse()).missed_count(), 3);
}

TEST_F(WatchTest, ATrainersRotationWaitsForAWatcherWhileItLivesAndStaysRoutine) {
  const auto save_and_drop = [&](const std::string& tag, const std::string& former) {
    Must(SaveNew("r@" + tag));
    v1::DeleteRequest rotation;
    rotation.set_name("r@" + former);
    rotation.set_rotation(true);
    Must(client_.Delete(rotation));
  };
  const auto watcher = Must(client_.Watch("r"));
  Must(SaveNew("r@a"));
  save_and_drop("b", "a");
  EXPECT_EQ(Drain(*watcher), (Names{"default/r@1", "default/r@2"}));
  EXPECT_EQ(Listed(), Names{"default/r@2"});

  save_and_drop("c", "b");
  save_and_drop("d", "c");
  EXPECT_EQ(Listed(), (Names{"default/r@3", "default/r@4"}));
  Wait(settings_.lease + std::chrono::seconds(1));
  EXPECT_EQ(Listed(), Names{"default/r@4"});
  EXPECT_EQ(Trashed(), Names{});
}

TEST_F(WatchTest, AWatchOfExistingCheckpointsMissesOnlyWhatIsRemovedAfterItBegan) {
  SaveSteps(1, 5);
  Must(client_.Delete("r@2"));
  Wait(std::chrono::seconds(1));
  const auto watcher = Must(client_.Watch("r", {.existing = true}));
  Must(client_.Delete("r@4"));
  std::vector<uint64_t> missed;
  while (const auto next = Next(*watcher)) missed.push_back(next->missed_count());
  EXPECT_EQ(missed, (std::vector<uint64_t>{0, 0, 1}));
}

TEST_F(WatchTest, EveryCommitIsGivenOrReportedAsMissedOnceAndInOrder) {
  std::mt19937 random(7);
  KeepLast(2);
  Must(SaveNew("r@0"));
  SetQuota(5 * UsageOf().stored_bytes());
  auto watcher = Must(client_.Watch("r"));
  std::string cursor = Must(client_.List("r@0"))[0].cursor();
  Names committed;
  Names told;
  const auto take = [&] {
    const auto next = Next(*watcher);
    if (!next) return false;
    told.insert(told.end(), next->missed().begin(), next->missed().end());
    told.push_back(next->checkpoint().name());
    cursor = next->cursor();
    EXPECT_TRUE(LoadAll(told.back()).ok());
    return true;
  };
  for (int action = 0; action < 80; ++action) {
    const uint64_t choice = random() % 10;
    if (choice < 6 || action == 79) {
      committed.push_back(Must(SaveNew("r")).checkpoint.name());
    } else if (choice < 9) {
      take();
    } else {
      watcher.reset();
      watcher = Must(client_.Watch("r", {.after = cursor}));
    }
  }
  while (take()) {
  }
  EXPECT_EQ(told, committed);
}

TEST_F(WatchTest, BadNamesAndCursorsAreRefused) {
  EXPECT_EQ(client_.Watch("r@1").status().code(), StatusCode::kInvalidArgument);
  for (const char* cursor : {"200", "1-", "-1", "a-b", "1-99999999999999999999"})
    EXPECT_EQ(client_.Watch("r", {.after = cursor}).status().code(), StatusCode::kInvalidArgument)
        << cursor;
}

TEST_F(WatchTest, MetricsOutliveRetentionAndShowBranches) {
  KeepLast(2);
  SaveSteps(1, 4);
  EXPECT_EQ(Curve(), "1- 2<1- 3<2 4<3");
  Must(client_.Rollback("r@3"));
  SaveSteps(5, 7);
  Wait(std::chrono::days(2));
  Restart();
  EXPECT_EQ(Curve(), "1- 2<1- 3<2- 4<3x 5<3- 6<5 7<6");
  EXPECT_EQ(Must(client_.ListMetrics("r"))[1].metrics(0).value(), 0.5);
}

TEST_F(WatchTest, APurgeTakesMetricsAlong) {
  KeepLast(3);
  SaveSteps(1, 4);
  Must(client_.Delete("r@2"));
  Must(Purge("r@2"));
  Must(Purge("r@3"));
  EXPECT_EQ(Curve(), "1- 4<1");
  Must(Purge("r"));
  EXPECT_EQ(Curve(), "");
}

}  // namespace
}  // namespace tensorkeep
