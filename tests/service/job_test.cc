// Saves on a job's terms, as any client can state them. tests/python/test_history.py has Run's.
#include "server/checkpoints/manage/rollback.h"
#include "tests/service/fixture.h"

namespace tensorkeep {
namespace {

class JobTest : public ServiceTest {
 protected:
  // A new job that has restored the whole of this checkpoint.
  v1::Job Restore(const std::string& name = "r") const {
    const v1::GetResumePointResponse point = Must(client_.GetResumePoint(name));
    v1::Job job;
    job.set_id(RandomHash().Hex());
    job.set_conditional(true);
    job.set_abort_dead(true);
    job.set_head(point.head());
    job.set_branch_from(point.checkpoint().id());
    job.set_replace(v1::Job::REPLACE_ANY);
    return job;
  }

  // Returns its name by id.
  std::string SaveStep(uint64_t step, const SaveOptions& options = {}) {
    const Tensors tensors = {{"w", RandomBytes(kModelBytes, ++saves_)}};
    return NameById("r", Must(Save(fmt::format("r@{}", step), tensors, options)).checkpoint.id());
  }

  Names Line() const {
    Names line;
    for (const v1::CheckpointInfo& info : Must(client_.List("r@"))) {
      if (!info.superseded()) line.push_back(NameById("r", info.id()));
    }
    return line;
  }

  uint64_t BytesOfOne() const {
    return Must(client_.Estimate("", manifest_)).total().max_stored_bytes();
  }

  static constexpr uint64_t kModelBytes = 50'000;
  const Tensors model_ = {{"w", RandomBytes(kModelBytes, 0)}};
  const v1::Manifest manifest_ = SourceOf(model_).manifest();
  uint64_t saves_ = 0;
};

TEST_F(JobTest, RollbacksReachEveryBranchOfTheTree) {
  const Names trunk = {SaveStep(10), SaveStep(20), SaveStep(30), SaveStep(40)};
  const Names left = {trunk[0], trunk[1], SaveStep(21, {.job = Restore("r@20")}), SaveStep(22)};
  ASSERT_OK(client_.Rollback("r@10"));
  const Names right = {trunk[0], SaveStep(11)};
  for (const Names& branch : {trunk, right, left, trunk, left, right, trunk}) {
    ASSERT_OK(client_.Rollback(branch.back()));
    EXPECT_EQ(Line(), branch);
  }
  Names longer = trunk;
  longer.push_back(SaveStep(50));
  for (const Names& branch : {left, longer}) {
    ASSERT_OK(client_.Rollback(branch.back()));
    EXPECT_EQ(Line(), branch);
  }
}

TEST_F(JobTest, UnderAPolicyUndoingARollbackRemovesNothing) {
  KeepLast(5);
  const Names first = {SaveStep(1), SaveStep(2)};
  Tag("r@2", "kept");
  ASSERT_OK(client_.Rollback("r@1"));
  const Names second = {first[0], SaveStep(3)};
  for (const Names& branch : {first, second}) {
    ASSERT_OK(client_.Rollback(branch.back()));
    Wait(std::chrono::minutes(1));
    EXPECT_EQ(Line(), branch);
    EXPECT_EQ(Trashed(), Names());
  }
}

TEST_F(JobTest, ACommitWhoseAnswerWasLostNeitherConflictsNorIsSuperseded) {
  const std::string first = SaveStep(1);
  SaveStep(2);
  // The job never learns of the first commit, so its terms stay as they were.
  const v1::Job job = Restore("r@1");
  const Names line = {first, SaveStep(5, {.job = job}), SaveStep(6, {.job = job})};
  EXPECT_EQ(Line(), line);
}

TEST_F(JobTest, ABranchIsTakenByTheCommitAndByNothingBeforeIt) {
  const Names line = {SaveStep(1), SaveStep(2)};
  Upload upload = Must(client_.Begin("r", manifest_, {.job = Restore("r@1")}));
  ASSERT_OK(upload.Write(SourceOf(model_)));
  EXPECT_EQ(Line(), line);
  const v1::CommitResponse committed = Must(upload.CommitAndReport());
  EXPECT_EQ(committed.checkpoint().name(), "default/r@2");
  EXPECT_EQ(committed.superseded_count(), 1);
  EXPECT_EQ(Must(upload.CommitAndReport()).removed().DebugString(),
            committed.removed().DebugString());
  EXPECT_EQ(Trashed(), Names{"default/r@2"});
}

TEST_F(JobTest, OfTwoJobsWithSavesInFlightTheLaterCommitConflicts) {
  SaveStep(100);
  Upload slow = Must(client_.Begin("r@200", manifest_, {.job = Restore()}));
  SaveStep(200, {.job = Restore()});
  EXPECT_OK(slow.Write(SourceOf(model_))) << "the other job ended a live upload";
  EXPECT_TRUE(Fails(slow.Commit(), StatusCode::kAborted, "committed default/r@200"));
}

TEST_F(JobTest, ARollbackStopsASaveInFlightWithAConflict) {
  SaveStep(1);
  Upload upload = Must(client_.Begin("r@2", manifest_, {.job = Restore()}));
  EXPECT_EQ(Must(client_.Rollback("r@1")).aborted_count(), 1);
  ASSERT_OK(upload.Write(SourceOf(model_)));
  EXPECT_TRUE(Fails(upload.Commit(), StatusCode::kAborted, "rolled it back to default/r@1"));
}

TEST_F(JobTest, BeginWaitsOutADeadUploadWhoseRoomItNeeds) {
  SetQuota(BytesOfOne());
  Upload dead = Must(client_.Begin("r", manifest_));
  ASSERT_OK(dead.Write(SourceOf(model_)));
  dead.Detach();
  EXPECT_TRUE(Must(client_.Estimate("r", manifest_, {.job = Restore()})).fits());
  EXPECT_FALSE(Must(client_.Estimate("other", manifest_, {.job = Restore()})).fits());
  for (int i = 0; i < 9; ++i) Wait(std::chrono::seconds(1));
  EXPECT_EQ(Must(Save("r", model_, {.job = Restore()})).checkpoint.name(), "default/r@1");
  EXPECT_TRUE(Fails(dead.Commit(), StatusCode::kFailedPrecondition, "aborted by a newer save"));
}

TEST_F(JobTest, BeginRefusesOnceItHearsFromTheUploadInItsWay) {
  SetQuota(BytesOfOne());
  Upload alive = Must(client_.Begin("r", manifest_));
  os_.Advance(std::chrono::minutes(1));  // Which is no silence.
  EXPECT_TRUE(absl::IsResourceExhausted(Save("r", model_, {.job = Restore()}).status()));
  ASSERT_OK(alive.Write(SourceOf(model_)));
  EXPECT_OK(alive.Commit());
}

TEST_F(JobTest, ADeadUploadGoesSoonAfterANewJobHasSavedBesideIt) {
  Must(client_.Begin("r", manifest_)).Detach();
  SaveStep(1, {.job = Restore()});
  Wait(std::chrono::seconds(10));
  EXPECT_TRUE(Must(client_.ListUploads()).empty());
}

TEST_F(JobTest, AJobsPolicyMakesRoomBeforeItsCommitOnlyForASaveThatIsThenAdmitted) {
  for (const uint64_t step : {1, 2, 3, 4}) SaveStep(step);
  SetQuota(4 * BytesOfOne());
  v1::Job job = Restore();
  job.mutable_policy()->set_last(1);
  EXPECT_TRUE(absl::IsResourceExhausted(
      Save("r", {{"w", RandomBytes(5 * kModelBytes, 1)}}, {.job = job}).status()));
  EXPECT_EQ(Listed().size(), 4);

  Upload upload = Must(client_.Begin("r", manifest_, {.job = job}));
  Wait(std::chrono::seconds(1));
  EXPECT_EQ(Listed(), (Names{"default/r@2", "default/r@3", "default/r@4"}));
  ASSERT_OK(upload.Write(SourceOf(model_)));
  EXPECT_EQ(Must(upload.CommitAndReport()).removed().count(), 4);
  EXPECT_EQ(Trashed().size(), 3);
}

TEST_F(JobTest, AbortingOlderUploadsAddsToTheRoomThatDueRetentionMakes) {
  Retain("r", [](v1::RetentionPolicy& policy) { policy.set_max_age_seconds(60); });
  for (const uint64_t step : {1, 2}) SaveStep(step);
  const Upload older = Must(client_.Begin("r", manifest_));
  SetQuota(3 * BytesOfOne());
  os_.Advance(std::chrono::minutes(2));
  EXPECT_OK(Save("r", {{"w", RandomBytes(2 * kModelBytes, 1)}}, {.abort_older = true}));
}

TEST_F(JobTest, ANameThatOneJobOverwritesKeepsOneOfItsOwnAndAllOfOthers) {
  const std::string others = SaveStep(1);
  const v1::Job job = Restore();
  Names own;
  for (int i = 0; i < 5; ++i) own.push_back(SaveStep(1, {.job = job}));
  Names trash;
  for (const v1::CheckpointInfo& info : Must(client_.ListDeleted()))
    trash.push_back(NameById("r", info.id()));
  EXPECT_EQ(trash, (Names{others, own[3]}));
}

TEST_F(JobTest, ARotationLeavesWhatSomeoneElseHasTagged) {
  for (const char* tag : {"one", "two", "three"}) ASSERT_OK(Save(fmt::format("r@{}", tag), model_));
  Tag("r@two", "release");
  v1::DeleteRequest request;
  request.set_rotation(true);
  for (const char* name : {"r@one", "r@two"}) {
    request.set_name(name);
    ASSERT_OK(client_.Delete(request));
  }
  EXPECT_EQ(Listed(), (Names{"default/r@2", "default/r@3"}));
  EXPECT_EQ(Must(client_.List("r@release"))[0].tags_size(), 1);
  EXPECT_EQ(Trashed(), Names());
}

TEST_F(JobTest, ARotationThatTookOnlyATagCanBeRetried) {
  ASSERT_OK(Save("r@one", model_));
  Tag("r@one", "release");
  v1::DeleteRequest request;
  request.set_rotation(true);
  request.set_name("r@one");
  request.set_key("the same call");
  for (int i = 0; i < 2; ++i) EXPECT_OK(client_.Delete(request));
  EXPECT_EQ(Listed(), Names{"default/r@1"});
}

TEST_F(JobTest, ARotationLeavesWhatTheOperatorsPolicyForTheRunKeeps) {
  Retain("r", [](v1::RetentionPolicy& policy) { policy.set_every(2); });
  for (const char* tag : {"one", "two", "three"}) ASSERT_OK(Save(fmt::format("r@{}", tag), model_));
  v1::DeleteRequest request;
  request.set_rotation(true);
  for (const char* name : {"r@one", "r@two"}) {
    request.set_name(name);
    ASSERT_OK(client_.Delete(request));
  }
  EXPECT_EQ(Listed(), (Names{"default/r@2", "default/r@3"}));
}

TEST_F(JobTest, WhatATagKeptFromAnOverwriteIsNotThatJobsPredecessor) {
  const v1::Job job = Restore();
  const std::string release = SaveStep(1, {.job = job});
  Tag("r@1", "release");
  KeepLast(3);
  SaveStep(1, {.job = job});
  Label("r@release", [](v1::LabelRequest& request) { request.add_remove_tags("release"); });
  for (int i = 0; i < 2; ++i) SaveStep(1, {.job = job});
  EXPECT_OK(client_.Undelete(release));
}

TEST_F(JobTest, ARepeatedRollbackLeavesWhatWasCommittedSince) {
  const std::string first = SaveStep(1);
  SaveStep(2);
  v1::RollbackRequest request;
  request.set_name("r@1");
  request.set_key("once");
  const v1::RollbackResponse answer = Must(server::Rollback(server_->store(), request));
  const Names line = {first, SaveStep(3)};
  EXPECT_EQ(Must(server::Rollback(server_->store(), request)).DebugString(), answer.DebugString());
  EXPECT_EQ(Line(), line);
}

TEST_F(JobTest, AnIdNamesACheckpointOnlyWithinItsRun) {
  const std::string id = Must(Save("a/r", model_)).checkpoint.id();
  EXPECT_EQ(Resolved(NameById("a/r", id)), "a/r@1");
  EXPECT_TRUE(absl::IsNotFound(client_.Open(NameById("b/r", id)).status()));
  EXPECT_TRUE(IsRefused(client_.Open("a/r@id:12"), "not 32 hex digits"));
  EXPECT_TRUE(
      IsRefused(Save(NameById("a/r", id), model_, {.overwrite = true}), "can only be read"));
}

}  // namespace
}  // namespace tensorkeep
