// What the store knows without its catalog.
#include <gtest/gtest.h>

#include "server/app/rebuild.h"
#include "server/catalog/tables/objects.h"
#include "server/checkpoints/lifecycle/collector.h"
#include "server/checkpoints/lifecycle/upkeep.h"
#include "server/checkpoints/offline/reconcile.h"
#include "server/checkpoints/save/settle.h"
#include "server/journal/ownership.h"
#include "tests/faults/harness/rig.h"
#include "tests/faults/harness/sampling.h"
#include "tests/support/testing.h"

namespace tensorkeep {
namespace {

const Path kJournalPath = kStorePath / "journal";

class JournalTest : public testing::Test {
 protected:
  JournalTest() {
    Must(rig_.Start());
    for (const uint32_t step : {1, 2, 3}) Must(rig_.Save(fmt::format("p/r@{}", step), {step}));
  }

  void Label(const std::string& name, const std::function<void(v1::LabelRequest&)>& change) const {
    v1::LabelRequest request;
    request.set_name(name);
    change(request);
    Must(rig_.client().Label(request));
  }

  void AddTag(const std::string& name, const std::string& tag) const {
    Label(name, [&](v1::LabelRequest& request) { request.add_add_tags(tag); });
  }

  void KeepLast(uint64_t count) const {
    v1::RetainRequest request;
    request.set_scope("p/");
    request.mutable_policy()->set_last(count);
    Must(rig_.client().Retain(request));
  }

  std::string NewTokenId(const std::string& label) const {
    v1::Grant grant;
    grant.set_project("p");
    grant.set_right(v1::RIGHT_WRITE);
    return Must(rig_.client().CreateToken(label, {grant})).info.id();
  }

  std::vector<std::string> Records() const { return Must(rig_.disk->List(kJournalPath)); }

  server::Reconciled LoseCatalogAndRebuild() {
    rig_.Stop();
    Must(rig_.disk->Remove(kStorePath / "catalog.db"));
    const auto rebuilt =
        Must(server::RebuildCatalog(rig_.os, {kStorePath}, server::RebuildMode::kIfNeeded));
    Must(rig_.Start());
    return rebuilt.value_or(server::Rebuilt()).reconciled;
  }

  // Leaves a save of step 4 whose commit record is whole, and whose last transaction failed.
  void CutOffACommit() {
    const Sample sample({4});
    Upload upload =
        Must(rig_.client().Begin("p/r@4", sample.source().manifest(), {.metrics = {{"loss", 4}}}));
    Must(upload.Write(sample.source()));
    upload.Detach();
    rig_.os.SetHook([written = false](std::string_view operation, const Path& path) mutable {
      written |= operation == "sync" && path.extension() == ".commit";
      const bool fails = written && operation == "write" && path.extension() == ".db-wal";
      return fails ? Error(StatusCode::kInternal, "injected") : OkStatus();
    });
    EXPECT_FALSE(upload.Commit().ok());
    rig_.os.SetHook(nullptr);
    cut_off_id_ = upload.id();
  }

  void LetLeasesRunOut() {
    rig_.os.Advance(2 * rig_.node->store.settings().lease);
    Must(server::ExpireLeases(rig_.node->store));
    Must(server::SettleCommits(rig_.node->store, server::Settling::kExpired));
  }

  uint32_t NumberOf(const std::string& name) const {
    return Must(Sample::ReadAndCheck(rig_.client(), name)).number;
  }

  Rig rig_;
  std::string cut_off_id_;
};

TEST_F(JournalTest, AfterARebuildRetentionSparesTheTaggedAndAJobPassesOverTheBad) {
  AddTag("p/r@1", "release");
  Label("p/r@3", [](v1::LabelRequest& request) { request.set_marked_bad(true); });
  KeepLast(2);
  const std::string head = Must(rig_.client().GetResumePoint("p/r")).head();
  LoseCatalogAndRebuild();

  const v1::GetResumePointResponse point = Must(rig_.client().GetResumePoint("p/r"));
  EXPECT_EQ(point.checkpoint().name(), "p/r@2");
  EXPECT_EQ(point.head(), head) << "a running job must not see a conflict";
  for (const uint32_t step : {4, 5}) Must(rig_.Save(fmt::format("p/r@{}", step), {step}));
  EXPECT_EQ(Must(rig_.client().List()).size(), 3);
  EXPECT_EQ(NumberOf("p/r@release"), 1);
}

TEST_F(JournalTest, ARebuildKeepsTheTrashAndARollbackUndoable) {
  AddTag("p/r@1", "release");
  Must(rig_.client().Delete("p/r@1"));
  Must(rig_.client().Rollback("p/r@2"));
  Must(rig_.Save("p/r@4", {4}));
  LoseCatalogAndRebuild();

  EXPECT_EQ(Must(rig_.Labels()), "superseded=3");
  Must(rig_.client().Undelete("p/r@release"));
  Must(rig_.client().Rollback("p/r@3"));
  EXPECT_EQ(Must(rig_.Labels()), "release=1 superseded=4");
}

TEST_F(JournalTest, TenThousandChangesTakeFewObjectsAndLittleRoom) {
  const int changes = 10'000 / std::max(Stride() / 30 * 5, 1);
  size_t most_records = 0;
  for (int i = 1; i <= changes; ++i) {
    Label(fmt::format("p/r@{}", 1 + i % 3), [&](v1::LabelRequest& request) {
      v1::Metric& metric = *request.add_metrics();
      metric.set_name("n");
      metric.set_value(i);
    });
    most_records = std::max(most_records, Records().size());
  }
  EXPECT_LE(most_records, 40);
  uint64_t bytes = 0;
  for (const std::string& name : Records()) bytes += rig_.disk->Get(kJournalPath / name).size();
  EXPECT_LT(bytes, 32 * kKiB);

  const std::string before = Must(rig_.Labels());
  EXPECT_NE(before.find(fmt::format("={}", changes)), std::string::npos);
  LoseCatalogAndRebuild();
  EXPECT_EQ(Must(rig_.Labels()), before);
}

TEST_F(JournalTest, AChangeAfterTheCatalogHasForgottenOldRevisionsIsStillRecorded) {
  for (int i = 0; i < 80; ++i) {
    AddTag(fmt::format("p/r@{}", 1 + i % 3), fmt::format("t{}", i % 7));
    rig_.os.Advance(std::chrono::minutes(3));
  }
  const auto oldest = rig_.node->store.catalog().Read(server::OldestRevisionNumber);
  EXPECT_GT(Must(oldest), 32);
  const std::string before = Must(rig_.Labels());
  LoseCatalogAndRebuild();
  EXPECT_EQ(Must(rig_.Labels()), before);
}

TEST_F(JournalTest, ARebuildNeverRevivesARevokedTokenWhicheverRecordHasRotted) {
  Must(rig_.client().RevokeToken(NewTokenId("leaked")));
  AddTag("p/r@1", "release");
  KeepLast(9);
  NewTokenId("last");
  rig_.Stop();
  for (const std::string& name : Records()) {
    SCOPED_TRACE(name);
    Rig next(rig_.disk->AfterKill());
    std::string record = next.disk->Get(kJournalPath / name);
    record[record.size() / 2] ^= 1;
    next.disk->Put(kJournalPath / name, record);
    const auto rebuilt =
        Must(server::RebuildCatalog(next.os, {kStorePath}, server::RebuildMode::kForce));
    EXPECT_EQ(rebuilt.value_or(server::Rebuilt()).reconciled.lost_history.size(), 1);
    Must(next.Start());
    EXPECT_EQ(Must(next.client().List()).size(), 3);
    const std::string labels = Must(next.Labels());
    EXPECT_EQ(labels.find("leaked"), std::string::npos);
    EXPECT_EQ(labels.find("policy"), std::string::npos) << "the lost record may have had a tag";
  }
}

TEST_F(JournalTest, ARottenOrMissingRecordIsWrittenAnewFromTheCatalog) {
  AddTag("p/r@1", "release");
  rig_.disk->Put(kJournalPath / Records().back(), "rot");
  EXPECT_EQ(Must(rig_.node->store.journal().Scrub()).size(), 1);
  AddTag("p/r@2", "best");
  Must(rig_.disk->Remove(kJournalPath / Records().front()));
  AddTag("p/r@3", "last");
  EXPECT_TRUE(LoseCatalogAndRebuild().lost_history.empty());
  EXPECT_EQ(Must(rig_.Labels()), "release=1 best=2 last=3");
}

TEST_F(JournalTest, WithTheJournalAwayARevocationBindsAndNothingIsDeleted) {
  const std::string id = NewTokenId("leaked");
  const std::vector<std::string> objects = Must(rig_.disk->List(kStorePath / "objects"));
  rig_.os.SetHook([](std::string_view, const Path& path) {
    return path.string().starts_with(kJournalPath.string()) ? Error(StatusCode::kInternal, "away")
                                                            : OkStatus();
  });
  EXPECT_TRUE(
      Fails(rig_.client().RevokeToken(id), StatusCode::kDeadlineExceeded, "the token is revoked"));
  EXPECT_TRUE(Must(rig_.client().ListTokens()).empty());
  EXPECT_TRUE(Fails(rig_.Purge("p/r@3"), StatusCode::kUnavailable, "away"));
  EXPECT_FALSE(server::Collect(rig_.node->store).ok());
  EXPECT_EQ(Must(rig_.disk->List(kStorePath / "objects")), objects);

  rig_.os.SetHook(nullptr);
  Must(rig_.node->store.journal().Flush());
  LoseCatalogAndRebuild();
  EXPECT_EQ(Must(rig_.Labels()), "");
  EXPECT_EQ(Must(rig_.client().List()).size(), 2);
  EXPECT_OK(rig_.CheckNothingLeaks());
}

TEST_F(JournalTest, ACutOffCommitIsFinishedWhenItsLeaseRunsOut) {
  CutOffACommit();
  LetLeasesRunOut();
  EXPECT_EQ(NumberOf("p/r@latest"), 4);
  EXPECT_EQ(Must(rig_.Labels()), "loss@4=4");
  EXPECT_OK(rig_.client().Join(cut_off_id_).Commit());
  EXPECT_OK(rig_.CheckNothingLeaks());
}

TEST_F(JournalTest, ACutOffCommitIsFinishedByARebuildWithTheDigestThatItWouldHaveHad) {
  CutOffACommit();
  LoseCatalogAndRebuild();
  Must(rig_.Save("p/twin@4", {4}));
  EXPECT_EQ(Must(rig_.client().List("p/r@latest"))[0].digest(),
            Must(rig_.client().List("p/twin@4"))[0].digest());
  EXPECT_OK(rig_.CheckNothingLeaks());
}

TEST_F(JournalTest, ACutOffCommitGoesToTheTrashIfItsRunHasChanged) {
  CutOffACommit();
  Must(rig_.Save("p/r@5", {5}));
  Rig without_catalog(rig_.disk->AfterKill());
  Must(server::RebuildCatalog(without_catalog.os, {kStorePath}, server::RebuildMode::kForce));
  Must(without_catalog.Start());
  LetLeasesRunOut();

  for (Rig* rig : {&rig_, &without_catalog}) {
    EXPECT_EQ(Must(rig->client().List()).size(), 4);
    EXPECT_TRUE(
        Fails(rig->client().Join(cut_off_id_).Commit(), StatusCode::kAborted, "went to the trash"));
    Must(rig->client().Undelete("p/r@4"));
    EXPECT_EQ(Must(Sample::ReadAndCheck(rig->client(), "p/r@4")).number, 4);
    EXPECT_EQ(Must(Sample::ReadAndCheck(rig->client(), "p/r@latest")).number, 5);
    EXPECT_OK(rig->CheckNothingLeaks());
  }
}

TEST_F(JournalTest, ACatalogThatCatchesUpTakesBackWhatItHadHalfReleased) {
  // In the other history, a reader stops the collector between the commit record and the segments.
  Rig other(rig_.disk->AfterKill());
  Must(other.Start());
  const std::unique_ptr<Checkpoint> reader = Must(other.client().Open("p/r@1"));
  Must(other.Purge("p/r@1"));
  ASSERT_FALSE(Must(other.node->store.catalog().Write([&](server::Transaction& tx) {
    return server::DropReferences(tx, reader->info().id(), /*most=*/1);
  })));

  AddTag("p/r@1", "kept");
  rig_.Stop();
  Must(rig_.disk->Remove(kStorePath / "WITNESS"));
  for (const char* file : {"catalog.db", "catalog.db-wal"})
    rig_.disk->Put(kStorePath / file, other.disk->Get(kStorePath / file));
  rig_.node = std::make_unique<Node>(Must(server::Storage::OpenToFill(rig_.os, {kStorePath})),
                                     server::Settings());
  EXPECT_TRUE(Must(server::Reconcile(rig_.node->store, /*despite_gaps=*/false)).was_behind);
  Must(server::Collect(rig_.node->store));
  EXPECT_OK(rig_.CheckLedger());
  EXPECT_OK(rig_.CheckNothingLeaks());
}

TEST_F(JournalTest, ADryRunAndAListingNeverWriteToTheCatalog) {
  v1::RetainRequest retain;
  retain.set_scope("p/");
  retain.set_dry_run(true);
  retain.mutable_policy()->set_last(1);
  v1::DeleteRequest deletion;
  deletion.set_name("p/r");
  deletion.set_whole_run(true);
  deletion.set_dry_run(true);
  v1::ConfigureProjectRequest show_quota;
  show_quota.set_project("p");

  server::Catalog::TakeCostOfThread();
  EXPECT_EQ(Must(rig_.client().Retain(retain)).removed().count(), 2);
  const v1::DeleteResponse foreseen = Must(rig_.client().Delete(deletion));
  Must(rig_.client().ConfigureProject(show_quota));
  Must(rig_.Labels());
  EXPECT_EQ(server::Catalog::TakeCostOfThread().writing_seconds, 0);
  EXPECT_EQ(foreseen.freed_bytes(),
            Must(rig_.client().GetUsage("p")).projects(0).usage().stored_bytes());
}

TEST(Ownership, FollowsARestartOrAFailoverAndNeverACopy) {
  using enum server::Ownership;
  const server::CatalogLocation first = {"cluster", "first start", "db"};
  const server::CatalogLocation promoted = {"cluster", "standby's start", "db"};
  std::vector<server::OwnerClaim> claims = {server::OwnerClaim::For(first, 1)};
  EXPECT_EQ(JudgeOwnership(claims, first), kOwner);
  EXPECT_EQ(JudgeOwnership(claims, {"cluster", "first start", "pooler"}), kOwnerAtNewAddress);
  EXPECT_EQ(JudgeOwnership(claims, promoted), kSuccessor);
  EXPECT_EQ(JudgeOwnership(claims, {"cluster", "snapshot's start", "drill"}), kStranger);
  EXPECT_EQ(JudgeOwnership(claims, {"from a dump", "first start", "db"}), kStranger);

  claims.push_back(server::OwnerClaim::For(promoted, 2));
  EXPECT_EQ(JudgeOwnership(claims, promoted), kOwner);
  EXPECT_EQ(JudgeOwnership(claims, first), kStranger) << "the old primary is still running";
}

}  // namespace
}  // namespace tensorkeep
