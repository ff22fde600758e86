// Opening the checked-in store of format 1, which tests/stored/contents.py describes.
#include "server/app/rebuild.h"
#include "tests/faults/harness/rig.h"
#include "tests/faults/harness/sampling.h"
#include "tests/support/testing.h"

namespace tensorkeep {
namespace {

std::unique_ptr<SimulatedDisk> DiskWithVersion1() {
  const Path original = Path(TENSORKEEP_SOURCE_DIR) / "tests/stored/version-1";
  auto disk = std::make_unique<SimulatedDisk>();
  Must(MakeDirectories(*disk, kStorePath / "objects"));
  for (const auto& entry : std::filesystem::recursive_directory_iterator(original)) {
    if (entry.is_regular_file())
      disk->Put(kStorePath / entry.path().lexically_relative(original),
                ReadWholeFile(entry.path()));
  }
  return disk;
}

void ExpectWhole(std::unique_ptr<SimulatedDisk> disk) {
  Rig rig(std::move(disk));
  ASSERT_OK(rig.Start());
  EXPECT_EQ(rig.disk->Get(kStorePath / "FORMAT"), "tensorkeep 2\n");
  const std::vector<v1::CheckpointInfo> listed = Must(rig.client().List());
  ASSERT_EQ(listed.size(), 3);
  for (const v1::CheckpointInfo& info : listed)
    EXPECT_EQ(Must(rig.client().Verify(info)).problems, std::vector<std::string>());
  EXPECT_EQ(Must(rig.client().List("team/run@best"))[0].metrics(0).value(), 0.5);
  EXPECT_TRUE(Must(rig.client().List("team/run@3"))[0].marked_bad());
  EXPECT_EQ(Must(rig.client().GetUsage("team")).projects(0).quota_bytes(), 1'000'000'000);
  EXPECT_EQ(Must(rig.client().ListTokens()).size(), 1);

  v1::RetainRequest ask;
  ask.set_scope("team/run");
  const v1::RetainResponse retention = Must(rig.client().Retain(ask));
  EXPECT_EQ(retention.policy().last(), 5);
  EXPECT_FALSE(retention.has_job_policy()) << "it is the operator's";

  EXPECT_OK(rig.client().Delete("team/run@best"));
  EXPECT_OK(rig.client().Undelete("team/run@best"));
  EXPECT_OK(rig.CheckNothingLeaks());
}

TEST(Upgrade, AStoreOfVersion1NeedsItsCatalogNoMoreOnceItHasBeenOpened) {
  Rig rig(DiskWithVersion1());
  ASSERT_OK(rig.Start());
  rig.Stop();
  Must(rig.disk->Remove(kStorePath / "catalog.db"));
  ASSERT_OK(server::RebuildCatalog(rig.os, {kStorePath}, server::RebuildMode::kIfNeeded));
  ExpectWhole(rig.disk->AfterKill());
}

TEST(Upgrade, AStoreOfVersion1OpensWholeWheneverThePowerFails) {
  Rig rig(DiskWithVersion1());
  std::mt19937_64 random(RunSeed());
  int cases = 0;
  int crashes = 0;
  const auto crash = [&](bool in_every_way) {
    for (const double chance : {0.0, 0.3, 0.7, 1.0}) {
      if (!IsSampled(cases++) && !in_every_way) continue;
      ++crashes;
      ExpectWhole(rig.disk->AfterPowerLoss(chance, random));
    }
  };
  rig.os.SetHook([&](std::string_view operation, const Path& path) {
    SCOPED_TRACE(fmt::format("before {} {}", operation, path.string()));
    if (TestOs::Changes(operation) && !HasFailure()) crash(path.filename() == "FORMAT");
    return OkStatus();
  });
  ASSERT_OK(rig.Start());
  rig.os.SetHook(nullptr);
  crash(/*in_every_way=*/true);
  EXPECT_GT(cases, 100);
  RecordProperty("cases", crashes);
}

}  // namespace
}  // namespace tensorkeep
