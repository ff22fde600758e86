#include "client/transfer/backup/backup.h"
#include "server/app/rebuild.h"
#include "server/checkpoints/lifecycle/upkeep.h"
#include "tests/faults/harness/rig.h"
#include "tests/faults/harness/sampling.h"
#include "tests/support/testing.h"

namespace tensorkeep {
namespace {

const Path kCatalogPath = kStorePath / "catalog.db";

// Both checkpoints of "r" borrow from one that is gone, and the second has a NaN.
class LostCatalogTest : public testing::Test {
 protected:
  LostCatalogTest() {
    Must(rig_.Start());
    for (const uint32_t step : {7, 9, 8})
      Must(rig_.Save(fmt::format("p/r@{}", step), {.number = step, .has_nan = step == 8}));
    Must(rig_.Purge("p/r@7"));
    Must(rig_.Save("p/other@1", {1}, {.compress = true}));
  }

  static std::string Described(const Client& client) {
    std::string text;
    for (const v1::CheckpointInfo& info : Must(client.List())) text += info.DebugString();
    return text + Must(client.GetUsage("p")).projects(0).usage().DebugString();
  }

  std::vector<std::string> Objects() const { return Must(rig_.disk->List(kStorePath / "objects")); }

  void Tag(const std::string& name, const std::string& tag) const {
    v1::LabelRequest request;
    request.set_name(name);
    request.add_add_tags(tag);
    Must(rig_.client().Label(request));
  }

  void KeepLastOne() const {
    v1::RetainRequest request;
    request.set_scope("p/");
    request.mutable_policy()->set_last(1);
    Must(rig_.client().Retain(request));
  }

  server::Rebuilt Rebuild(server::RebuildMode mode = server::RebuildMode::kIfNeeded) {
    rig_.Stop();
    return Must(server::RebuildCatalog(rig_.os, {kStorePath}, mode)).value();
  }

  void LoseCatalog() {
    rig_.Stop();
    Must(rig_.disk->Remove(kCatalogPath));
    Must(rig_.disk->SyncDirectory(kStorePath));
  }

  Rig rig_;
};

TEST_F(LostCatalogTest, TheMetricsOfRemovedCheckpointsComeBack) {
  KeepLastOne();
  for (const uint32_t step : {1, 2, 3})
    Must(rig_.Save(fmt::format("p/m@{}", step), {.number = step},
                   {.metrics = {{"loss", 0.5 * step}}}));
  LoseCatalog();
  Rebuild();
  Must(rig_.Start());
  std::vector<double> losses;
  for (const v1::MetricPoint& point : Must(rig_.client().ListMetrics("p/m")))
    losses.push_back(point.metrics(0).value());
  EXPECT_EQ(losses, (std::vector{0.5, 1.0, 1.5}));
}

TEST_F(LostCatalogTest, ARebuiltCatalogDescribesEveryCheckpointAsBefore) {
  const std::string before = Described(rig_.client());
  LoseCatalog();
  EXPECT_EQ(Rebuild().leftover_count, 0);
  ASSERT_OK(rig_.Start());
  EXPECT_EQ(Described(rig_.client()), before);
  EXPECT_EQ(Must(Sample::ReadAndCheck(rig_.client(), "p/r@latest")).number, 8);
  EXPECT_EQ(Must(Sample::ReadAndCheck(rig_.client(), "p/r@healthy")).number, 9);
  EXPECT_OK(rig_.Purge("p/r@9"));
  EXPECT_OK(rig_.Save("p/r@10", {10}));
  EXPECT_OK(rig_.CheckLedger());
  EXPECT_OK(rig_.CheckNothingLeaks());
}

TEST_F(LostCatalogTest, ARebuildThatLosesItsPowerCanBeRunAgain) {
  rig_.Stop();
  rig_.disk->Put(kCatalogPath, RandomBytes(8192, 1));
  std::mt19937_64 random(RunSeed());
  int steps = 0;
  rig_.os.SetHook([&](std::string_view operation, const Path& path) {
    if (!TestOs::Changes(operation) || !IsSampled(steps++)) return OkStatus();
    Rig next(rig_.disk->AfterPowerLoss(0.5, random), rig_.ledger);
    EXPECT_OK(server::RebuildCatalog(next.os, {kStorePath}, server::RebuildMode::kIfNeeded))
        << operation << path;
    EXPECT_OK(next.Audit()) << operation << path;
    return OkStatus();
  });
  Rebuild();
  rig_.os.SetHook(nullptr);
  EXPECT_GT(steps, 50);
  RecordProperty("cases", DivideUp(steps, Stride()));
}

TEST_F(LostCatalogTest, ARebuildTellsWhatItCannotRecoverAndKeepsIt) {
  const std::vector<std::string> committed = Objects();
  Must(rig_.Save("p/torn@1", {2}));
  const std::vector<std::string> with_torn = Objects();
  Must(rig_.Save("p/blind@1", {.number = 3, .weights_bytes = 77}));
  for (const std::string& name : Objects()) {
    if (std::ranges::binary_search(committed, name)) continue;
    if (name.ends_with(std::ranges::binary_search(with_torn, name) ? ".commit" : ".manifest"))
      rig_.disk->Put(kStorePath / "objects" / name, "");
  }
  const std::vector<std::string> before = Objects();
  LoseCatalog();

  const server::Rebuilt rebuilt = Rebuild();
  EXPECT_EQ(rebuilt.reconciled.lost_checkpoints,
            std::vector<std::string>{"p/torn@1: its commit record is missing or damaged"});
  EXPECT_EQ(rebuilt.leftover_count, 5);
  ASSERT_OK(rig_.Start());
  EXPECT_TRUE(Must(rig_.client().List("p/blind"))[0].damaged());
  rig_.os.Advance(std::chrono::days(30));
  Must(server::ExpireLeases(rig_.node->store));
  EXPECT_EQ(Objects(), before);
}

TEST_F(LostCatalogTest, WithoutAJournalTheLaterOfTwoCheckpointsAtOneStepAnswersToIt) {
  Tag("p/r@8", "diverged");
  Must(rig_.client().Rollback("p/r@9"));
  Must(rig_.Save("p/r@8", {88}));
  LoseCatalog();
  Must(rig_.disk->Remove(kStorePath / "journal"));
  EXPECT_EQ(Rebuild().checkpoints.size(), 4);
  ASSERT_OK(rig_.Start());
  EXPECT_EQ(Must(Sample::ReadAndCheck(rig_.client(), "p/r@8")).number, 88);
}

TEST_F(LostCatalogTest, ASoundCatalogIsReplacedOnlyByForce) {
  Tag("p/r@9", "best");
  rig_.Stop();
  EXPECT_FALSE(Must(server::RebuildCatalog(rig_.os, {kStorePath}, server::RebuildMode::kIfNeeded)));
  Must(rig_.Start());
  EXPECT_OK(rig_.client().Open("p/r@best"));
  EXPECT_TRUE(Rebuild(server::RebuildMode::kForce).replaced_catalog);
  Must(rig_.Start());
  EXPECT_OK(rig_.client().Open("p/r@best"));
}

TEST_F(LostCatalogTest, AnEmptyStaleOrForeignCatalogIsRefusedAndDeletesNothing) {
  // All that the stale one lacks is a tag, without which its policy would take a checkpoint.
  Must(rig_.Save("p/other@2", {2}));
  std::unique_ptr<Checkpoint> reader = Must(rig_.client().Open("p/other@1"));
  KeepLastOne();
  Rig copy(rig_.disk->AfterKill());
  Must(copy.Start());
  copy.Stop();
  Tag("p/other@1", "precious");
  Tag("p/other@1", "twice");
  reader.reset();
  rig_.Stop();
  Rig foreign;
  Must(foreign.Start());
  Must(foreign.Save("p/r@1", {1}));
  foreign.Stop();

  const std::vector<std::string> before = Objects();
  for (const auto& [catalog, message] : {std::pair(copy.disk->Get(kCatalogPath), "out of date"),
                                         {foreign.disk->Get(kCatalogPath), "another store's"},
                                         {"", "missing or empty"},
                                         {RandomBytes(8192, 1), "not a database"}}) {
    rig_.disk->Put(kCatalogPath, catalog);
    EXPECT_TRUE(Fails(rig_.Start(), StatusCode::kDataLoss, message));
    EXPECT_TRUE(Fails(rig_.Start(), StatusCode::kDataLoss, "tensorkeep-server rebuild"));
    EXPECT_EQ(Objects(), before);
  }

  // Without the witness, the journal tells, or else the commit records do.
  Must(rig_.disk->Remove(kStorePath / "WITNESS"));
  rig_.disk->Put(kCatalogPath, copy.disk->Get(kCatalogPath));
  EXPECT_TRUE(Fails(rig_.Start(), StatusCode::kDataLoss, "the store has changes that it lacks"));
  for (const std::string& catalog : {foreign.disk->Get(kCatalogPath), std::string()}) {
    Must(rig_.disk->Remove(kStorePath / "WITNESS"));
    rig_.disk->Put(kCatalogPath, catalog);
    EXPECT_TRUE(Fails(rig_.Start(), StatusCode::kDataLoss, "the catalog does not know p/"));
    EXPECT_EQ(Objects(), before);
  }
}

TEST_F(LostCatalogTest, ANewerFormatIsRefusedByARebuildToo) {
  LoseCatalog();
  for (const std::string& name : Objects()) {
    if (!name.ends_with(".commit")) continue;
    std::string record = rig_.disk->Get(kStorePath / "objects" / name);
    record.resize(record.size() - Hash::kSize);
    record[8] = 3;
    rig_.disk->Put(kStorePath / "objects" / name, record + HashOf(AsBytes(record)).Encode());
  }
  EXPECT_TRUE(Fails(server::RebuildCatalog(rig_.os, {kStorePath}, server::RebuildMode::kForce),
                    StatusCode::kFailedPrecondition, "it is in format 3"));
  rig_.disk->Put(kStorePath / "FORMAT", "tensorkeep 3\n");
  EXPECT_TRUE(Fails(server::RebuildCatalog(rig_.os, {kStorePath}, server::RebuildMode::kForce),
                    StatusCode::kFailedPrecondition, "is in the format \"tensorkeep 3\""));
}

TEST_F(LostCatalogTest, ABackupHoldsTheMomentAtWhichItBeganWhateverIsDeletedMeanwhile) {
  Tag("p/r@9", "best");
  const std::string before = Described(rig_.client());
  Rig restored(std::make_unique<SimulatedDisk>(), rig_.ledger);
  bool deleted = false;
  rig_.os.SetHook([&](std::string_view operation, const Path& path) {
    if (operation != "open" || path.extension() != ".commit" || std::exchange(deleted, true))
      return OkStatus();
    for (const char* name : {"p/r@8", "p/r@9", "p/other@1"}) Must(rig_.Purge(name));
    return rig_.Save("p/later@1", {5});
  });
  EXPECT_EQ(Must(BackUp(rig_.client(), kStorePath, {}, restored.os)).problems.size(), 0);
  rig_.os.SetHook(nullptr);
  EXPECT_TRUE(deleted);
  EXPECT_OK(rig_.CheckNothingLeaks());

  std::mt19937_64 random(RunSeed());
  Rig after_crash(restored.disk->AfterPowerLoss(0, random), restored.ledger);
  ASSERT_OK(after_crash.Start());
  EXPECT_EQ(Described(after_crash.client()), before);
  EXPECT_OK(after_crash.CheckLedger());
}

TEST_F(LostCatalogTest, ABackupThatLosesItsPowerIsNoStoreButServesAsABase) {
  Rig target;
  std::mt19937_64 random(RunSeed());
  std::vector<std::unique_ptr<SimulatedDisk>> crashes;
  int steps = 0;
  target.os.SetHook([&](std::string_view operation, const Path&) {
    if (TestOs::Changes(operation) && IsSampled(steps++))
      crashes.push_back(target.disk->AfterPowerLoss(0.5, random));
    return OkStatus();
  });
  const uint64_t whole = Must(BackUp(rig_.client(), "/first", {}, target.os)).received_bytes;
  target.os.SetHook(nullptr);
  crashes.push_back(target.disk->AfterKill());

  uint64_t received = 0;
  for (std::unique_ptr<SimulatedDisk>& disk : crashes) {
    if (!disk->Stat("/first/objects").ok()) continue;
    Rig next(std::move(disk), rig_.ledger);
    if (auto node = Node::Start(next.os, "/first"); node.ok()) {
      next.node = *std::move(node);
      EXPECT_OK(next.CheckLedger());
      next.Stop();
    }
    received = Must(BackUp(rig_.client(), kStorePath, "/first", next.os)).received_bytes;
    EXPECT_OK(next.Audit());
  }
  uint64_t in_objects = 0;
  for (const std::string& name : Objects())
    in_objects += rig_.disk->Get(kStorePath / "objects" / name).size();
  EXPECT_EQ(received, whole - in_objects);
}

}  // namespace
}  // namespace tensorkeep
