#include <future>

#include "server/checkpoints/integrity/backup.h"
#include "tests/service/fixture.h"

namespace tensorkeep {
namespace {

using std::chrono::minutes;

class TrashTest : public ServiceTest {
 protected:
  TrashTest() {
    settings_.trash_for = minutes(10);
    Restart();
  }

  static Tensors ModelAt(uint64_t step) { return {{"w", RandomBytes(50'000, step)}}; }

  SaveResult SaveStep(uint64_t step, const std::string& run = "r",
                      const SaveOptions& options = {}) const {
    return Must(Save(fmt::format("{}@{}", run, step), ModelAt(step), options));
  }

  uint64_t BytesOfOne() const {
    return Must(client_.Estimate("", SourceOf(ModelAt(0)).manifest())).total().max_stored_bytes();
  }

  StatusOr<v1::UndeleteResponse> UndeleteOver(const std::string& name) const {
    v1::UndeleteRequest request;
    request.set_name(name);
    request.set_overwrite(true);
    return client_.Undelete(request);
  }
};

TEST_F(TrashTest, ACheckpointComesBackWithItsBytesAndItsLabels) {
  const std::string id =
      SaveStep(1, "r", {.metrics = {{"loss", 0.25}}, .notes = {{"commit", "4f2a"}}})
          .checkpoint.id();
  Tag("r@1", "release");
  const std::string before = Must(client_.List("r@1"))[0].DebugString();

  const v1::Removal removal = Must(client_.Delete("r@1")).removed().checkpoints(0);
  EXPECT_EQ(removal.tags(0), "release");
  EXPECT_EQ(removal.fate(), v1::Removal::FATE_IN_TRASH);
  for (const std::string& name : {std::string("r@release"), NameById("r", id)})
    EXPECT_TRUE(Fails(client_.Open(name), StatusCode::kNotFound, "can be undeleted"));

  Restart();
  ASSERT_OK(client_.Undelete("r@release"));
  EXPECT_EQ(Must(client_.List("r@1"))[0].DebugString(), before);
  EXPECT_EQ(Must(LoadAll("r@release")), ModelAt(1));
  EXPECT_EQ(Trashed(), Names());
}

TEST_F(TrashTest, ItEmptiesAfterItsTimeAndNotByAJumpOfTheClock) {
  SaveStep(1);
  ASSERT_OK(client_.Delete("r"));
  for (const int years : {1, -1, -1, 1}) Wait(std::chrono::years(years));
  LiveThrough(minutes(9));
  EXPECT_EQ(Trashed(), Names{"default/r@1"});
  EXPECT_LE(Must(client_.ListDeleted())[0].in_trash().seconds_left(), 60);
  LiveThrough(minutes(1));
  EXPECT_EQ(Trashed(), Names());
  EXPECT_EQ(BytesOnDisk(), 0);
}

TEST_F(TrashTest, WhatAWrongClockAgedOutCanBeUndeletedAndThenStaysForAWhile) {
  Retain("r", [](v1::RetentionPolicy& policy) { policy.set_max_age_seconds(3600); });
  for (const uint64_t step : {1, 2, 3}) SaveStep(step);
  Wait(std::chrono::years(1));
  EXPECT_EQ(Trashed(), (Names{"default/r@1", "default/r@2"}));
  ASSERT_OK(client_.Undelete("r@1"));
  LiveThrough(minutes(9));
  EXPECT_EQ(Listed(), (Names{"default/r@1", "default/r@3"}));
  LiveThrough(minutes(2));
  EXPECT_EQ(Trashed(), Names{"default/r@1"});
}

TEST_F(TrashTest, TheNextRemovalOfAnUndeletedCheckpointIsNeverRoutine) {
  KeepLast(2);
  for (const uint64_t step : {1, 2}) SaveStep(step);
  ASSERT_OK(client_.Delete("r@1"));
  ASSERT_OK(client_.Undelete("r@1"));
  LiveThrough(minutes(11));
  EXPECT_EQ(SaveStep(3).removed.checkpoints(0).fate(), v1::Removal::FATE_IN_TRASH);
  EXPECT_EQ(SaveStep(4).removed.checkpoints(0).fate(), v1::Removal::FATE_TURNOVER);
}

TEST_F(TrashTest, OnlyHigherStepsUnderTheSamePolicyPushOutPastIt) {
  KeepLast(2);
  for (const uint64_t step : {100, 200, 300, 400}) SaveStep(step);
  EXPECT_EQ(Trashed(), Names());
  for (const uint64_t step : {1, 2, 3}) SaveStep(step);
  EXPECT_EQ(Trashed(), (Names{"default/r@300", "default/r@400"}));
  KeepLast(1);
  for (const uint64_t step : {4, 5}) SaveStep(step);
  EXPECT_EQ(Trashed(), (Names{"default/r@300", "default/r@400", "default/r@2", "default/r@3"}));
}

TEST_F(TrashTest, WhatAMistakenLabelRemovesIsKeptEvenIfAReaderDelaysThat) {
  KeepLast(1);
  SaveStep(1);
  Tag("r@1", "release");
  SaveStep(2);
  std::unique_ptr<Checkpoint> reader = Must(client_.Open("r@1"));
  Tag("r@2", "release");
  reader.reset();
  EXPECT_EQ(Trashed(), Names{"default/r@1"});
}

TEST_F(TrashTest, ItGivesWayToASaveOldestFirstAndOnlyAsFarAsNeeded) {
  SetQuota(3 * BytesOfOne());
  for (const uint64_t step : {1, 2, 3}) SaveStep(step);
  SaveStep(1, "other/r");
  for (const char* name : {"other/r@1", "r@2", "r@1"}) ASSERT_OK(client_.Delete(name));
  const v1::EstimateResponse estimate =
      Must(client_.Estimate("r", SourceOf(ModelAt(4)).manifest()));
  EXPECT_EQ(estimate.available_bytes(), 2 * BytesOfOne());
  EXPECT_EQ(estimate.trash_bytes(), 2 * BytesOfOne());
  EXPECT_EQ(UsageOf().reclaimable_bytes(), 2 * BytesOfOne());

  EXPECT_TRUE(Fails(Save("r", {{"w", RandomBytes(3 * BytesOfOne(), 9)}}),
                    StatusCode::kResourceExhausted,
                    fmt::format("({} bytes) is available", 2 * BytesOfOne())));
  EXPECT_TRUE(Fails(Save("r@3", ModelAt(4)), StatusCode::kAlreadyExists, "already exists"));
  EXPECT_EQ(Trashed().size(), 3) << "a refused save emptied it";
  SaveStep(4);
  EXPECT_EQ(Trashed(), (Names{"default/r@1", "other/r@1"}));
}

TEST_F(TrashTest, AnotherProjectsTrashGivesWayUnderTheCapacityUnlessItIsBeingRead) {
  settings_.capacity_bytes = 2 * BytesOfOne();
  Restart();
  for (const uint64_t step : {1, 2}) SaveStep(step, "a/r");
  const std::unique_ptr<Checkpoint> reader = Must(client_.Open("a/r@1"));
  for (const char* name : {"a/r@1", "a/r@2"}) ASSERT_OK(client_.Delete(name));
  SaveStep(1, "b/r");
  EXPECT_EQ(Trashed(), Names{"a/r@1"});
  EXPECT_EQ(Must(reader->LoadBytes("w")), ModelAt(1)["w"]);
}

// Before there was a trash, each deletion made the room for one of these.
TEST_F(TrashTest, EveryRacerIsAdmittedThatItsDeletionsMadeRoomFor) {
  constexpr uint64_t kRacers = 12;
  SetQuota(kRacers * BytesOfOne());
  for (uint64_t step = 1; step <= kRacers; ++step) {
    SaveStep(step);
    ASSERT_OK(client_.Delete("r"));
  }
  std::vector<std::future<Status>> saves;
  saves.reserve(kRacers);
  for (uint64_t i = 0; i < kRacers; ++i)
    saves.push_back(std::async(std::launch::async, [this, i] {
      return Save(fmt::format("racer{}", i), ModelAt(i)).status();
    }));
  for (std::future<Status>& save : saves) EXPECT_OK(save.get());
  EXPECT_EQ(BytesOnDisk(), kRacers * BytesOfOne());
}

TEST_F(TrashTest, ASaveWaitsForRoomThatABackupHoldsAndTakesNothingMeanwhile) {
  SetQuota(BytesOfOne());
  SaveStep(1);
  ASSERT_OK(client_.Delete("r"));
  std::future<Status> save;
  const auto save_meanwhile = [&](const v1::BackupResponse&) {
    if (save.valid()) return OkStatus();
    save = std::async(std::launch::async, [this] { return Save("r@2", ModelAt(2)).status(); });
    EXPECT_EQ(save.wait_for(std::chrono::milliseconds(500)), std::future_status::timeout);
    EXPECT_EQ(Trashed(), Names{"default/r@1"});
    return OkStatus();
  };
  ASSERT_OK(server::Backup(server_->store(), {}, save_meanwhile));
  EXPECT_OK(save.get());
}

TEST_F(TrashTest, MovingATagIsTurnoverUnlessTheTagWasKeepingItsCheckpoint) {
  KeepLast(1);
  ASSERT_OK(Save("r@release", ModelAt(0)));
  for (uint64_t i = 1; i <= 4; ++i) ASSERT_OK(Save("r@last", ModelAt(i), {.overwrite = true}));
  EXPECT_EQ(Trashed(), Names());
  ASSERT_OK(Save("r@release", ModelAt(5), {.overwrite = true}));
  ASSERT_OK(UndeleteOver("r@release"));
  EXPECT_EQ(Must(LoadAll("r@release")), ModelAt(0));
  EXPECT_EQ(Must(client_.Delete("r@6")).removed().checkpoints(0).tags_size(), 0);
}

TEST_F(TrashTest, AMetricThatPushesOutALaterStepIsNotTurnover) {
  Retain("r", [](v1::RetentionPolicy& policy) {
    policy.set_best(1);
    policy.set_metric("loss");
  });
  SaveStep(1);
  for (const uint64_t step : {2, 3}) SaveStep(step, "r", {.metrics = {{"loss", step}}});
  Label("r@1", [](v1::LabelRequest& request) { request.add_metrics()->set_name("loss"); });
  EXPECT_EQ(Trashed(), Names{"default/r@2"});
}

TEST_F(TrashTest, OnADiskOverNineTenthsFullARemovalSaysThatThereIsNoRoom) {
  for (const uint64_t step : {1, 2, 3}) SaveStep(step);
  ASSERT_OK(client_.Delete("r@1"));
  os_.SetSpace({.total_bytes = kTiB, .free_bytes = kTiB / 10});
  Wait(std::chrono::seconds(1));
  EXPECT_EQ(Trashed(), Names{"default/r@1"});
  os_.SetSpace({.total_bytes = kTiB, .free_bytes = kTiB / 11});
  Wait(std::chrono::seconds(1));
  EXPECT_EQ(Trashed(), Names());
  EXPECT_EQ(Must(client_.Delete("r@2")).removed().checkpoints(0).fate(), v1::Removal::FATE_NO_ROOM);
  EXPECT_EQ(BytesOnDisk(), BytesOfOne());
}

TEST_F(TrashTest, AnUndeletionTakesNoNameFromAnotherUnlessItOverwrites) {
  const std::string first = NameById("r", SaveStep(1).checkpoint.id());
  Tag("r@1", "release");
  EXPECT_TRUE(
      Must(Save("r@1", ModelAt(2), {.overwrite = true})).removed.checkpoints(0).name_taken());

  const v1::UndeleteResponse back = Must(client_.Undelete("r@1"));
  EXPECT_TRUE(back.checkpoints(0).superseded());
  EXPECT_EQ(back.tags_left(0), "release");
  for (const char* name : {"r@1", "r@release", "r@latest"})
    EXPECT_EQ(Must(LoadAll(name)), ModelAt(2));
  EXPECT_EQ(Must(LoadAll(first)), ModelAt(1));

  ASSERT_OK(Save("r@1", ModelAt(3), {.overwrite = true}));
  EXPECT_EQ(Must(UndeleteOver("r@release")).removed().count(), 1);
  for (const char* name : {"r@1", "r@release", "r@latest"})
    EXPECT_EQ(Must(LoadAll(name)), ModelAt(2));
}

TEST_F(TrashTest, AnUndeletionDoesNotUndoARollback) {
  for (const uint64_t step : {1, 2, 3}) SaveStep(step);
  ASSERT_OK(client_.Delete("r@3"));
  ASSERT_OK(client_.Rollback("r@1"));
  ASSERT_OK(client_.Undelete("r@3"));
  EXPECT_EQ(Resolved("r"), "default/r@1");
}

TEST_F(TrashTest, APurgeRefusesANameThatTheTrashHasToo) {
  const std::string first = NameById("r", SaveStep(1).checkpoint.id());
  SaveStep(1, "r", {.overwrite = true});
  EXPECT_TRUE(IsRefused(Purge("r@1"), "name one by its id"));
  ASSERT_OK(Purge(first));
  EXPECT_EQ(Listed(), Names{"default/r@1"});
  EXPECT_EQ(Trashed(), Names());
}

TEST_F(TrashTest, ARepeatedUndeletionBringsBackOnlyOne) {
  for (int i = 0; i < 3; ++i) SaveStep(1, "r", {.overwrite = true});
  v1::UndeleteRequest request;
  request.set_name("r@1");
  request.set_key("once");
  for (int repeat = 0; repeat < 2; ++repeat)
    EXPECT_EQ(Must(client_.Undelete(request)).checkpoints_size(), 1);
  EXPECT_EQ(Trashed().size(), 1);
}

TEST_F(TrashTest, ACommitAndAReadersEndDoNotWaitForTheCollector) {
  KeepLast(1);
  SaveStep(1);
  std::unique_ptr<Checkpoint> reader = Must(client_.Open("r@1"));
  {
    const auto collector_is_stuck = server_->store().LockCollection();
    for (const uint64_t step : {2, 3}) SaveStep(step);
    reader.reset();
    EXPECT_EQ(Listed(), Names{"default/r@3"});
    EXPECT_EQ(UsageOf().reclaimable_bytes(), 2 * BytesOfOne());
  }
  EXPECT_EQ(BytesOnDisk(), BytesOfOne());
}

}  // namespace
}  // namespace tensorkeep
