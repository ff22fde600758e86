#include <algorithm>

#include "core/config/setting.h"
#include "tests/faults/harness/sampling.h"
#include "tests/faults/harness/scenarios.h"
#include "tests/support/testing.h"

namespace tensorkeep {
namespace {

struct Crashes {
  int count = 0;
  Status first_violation;
};

// Crashes in four ways: all that was not synced is lost; it is torn at random; only the process
// dies, and the power fails once the next has recovered; or the catalog is lost as well.
Status CrashAndAudit(const Rig& rig, int way, std::mt19937_64& random) {
  if (way == 3) return Rig(rig.disk->AfterPowerLoss(0.3, random), rig.ledger).AuditWithoutCatalog();
  if (way < 2) return Rig(rig.disk->AfterPowerLoss(way == 0 ? 0 : 0.6, random), rig.ledger).Audit();
  Rig next(rig.disk->AfterKill(), rig.ledger);
  TK_RETURN_IF_ERROR(next.Start());
  return Rig(next.disk->AfterPowerLoss(0.2, random), rig.ledger).Audit();
}

// Before each change to the disk that the seed picks, and after the last.
Crashes CrashAtEveryStep(const Scenario& scenario, Rig& rig, uint64_t seed) {
  constexpr int kWays = 4;
  std::mt19937_64 random(seed);
  Crashes crashes;
  uint64_t cases = seed;
  const auto crash = [&](const std::string& when, bool in_every_way) {
    for (int way = 0; way < kWays && crashes.first_violation.ok(); ++way) {
      if (cases++ % Stride() != 0 && !in_every_way) continue;
      ++crashes.count;
      crashes.first_violation =
          Annotate(CrashAndAudit(rig, way, random),
                   fmt::format("crash {}, in way {}, {}", crashes.count, way, when));
    }
  };
  rig.os.SetHook([&](std::string_view operation, const Path& path) {
    if (TestOs::Changes(operation))
      crash(fmt::format("before {} {}", operation, path.string()), false);
    return OkStatus();
  });
  Must(scenario.act(rig));
  rig.os.SetHook(nullptr);
  crash("at the end", true);
  return crashes;
}

class PowerLossTest : public testing::TestWithParam<Scenario> {};

TEST_P(PowerLossTest, WhatWasAcknowledgedIsWholeTheRestIsWholeOrAbsentAndNothingLeaks) {
  const Crashes crashes = CrashAtEveryStep(GetParam(), *GetParam().arrange(), RunSeed());
  EXPECT_OK(crashes.first_violation);
  EXPECT_GT(crashes.count * Stride(), 30);
  RecordProperty("cases", crashes.count);
}

INSTANTIATE_TEST_SUITE_P(Scenarios, PowerLossTest, testing::ValuesIn(AllScenarios()),
                         testing::PrintToStringParamName());

// The file or folder whose syncs are taken out, and a scenario that needs them.
using MissingSync = std::pair<std::string, std::string>;

class TeethTest : public testing::TestWithParam<MissingSync> {};

TEST_P(TeethTest, ThePowerLossTestFailsWithoutASync) {
  const std::vector<Scenario> scenarios = AllScenarios();
  const Scenario& scenario = *std::ranges::find(scenarios, GetParam().second, &Scenario::name);
  const std::unique_ptr<Rig> rig = scenario.arrange();
  rig->disk->IgnoreSyncsOf(
      [](const Path& path) { return path.string().ends_with(GetParam().first); });
  // Not every sample need notice, so this one does not move.
  EXPECT_FALSE(CrashAtEveryStep(scenario, *rig, /*seed=*/0).first_violation.ok());
}

INSTANTIATE_TEST_SUITE_P(
    Syncs, TeethTest,
    testing::Values(MissingSync{".segment", "Save"}, MissingSync{".manifest", "Save"},
                    MissingSync{".commit", "Save"}, MissingSync{"/objects", "Save"},
                    MissingSync{"/objects", "Purge"}, MissingSync{".db-wal", "DeleteAndUndelete"},
                    MissingSync{".partial", "Labels"}, MissingSync{"/journal", "Labels"},
                    MissingSync{".db-wal", "Save"}, MissingSync{".db", "Restart"},
                    MissingSync{"/store", "FirstStart"}, MissingSync{"/", "FirstStart"}));

TEST(PowerLoss, AnUploadThatEndsWhileItsCommitRecordIsWrittenLeavesNoRecordWithoutARow) {
  Rig rig;
  Must(rig.Start());
  const Sample sample({1});
  Upload upload = Must(rig.client().Begin("p/r@1", sample.source().manifest()));
  Must(upload.Write(sample.source()));

  std::mt19937_64 random(1);
  Status audit = NotFound("no record was written");
  rig.os.SetHook([&](std::string_view operation, const Path& path) {
    if (path.extension() != ".commit") return OkStatus();
    if (operation == "create") Must(upload.Abort());
    if (operation == "sync") audit = Rig(rig.disk->AfterPowerLoss(1, random)).Audit();
    return OkStatus();
  });
  EXPECT_TRUE(Fails(upload.Commit(), StatusCode::kFailedPrecondition, "aborted"));
  rig.os.SetHook(nullptr);
  EXPECT_OK(audit);
}

TEST(PowerLoss, AFolderStillOwnsItsBucketIfItsFirstStartFailedToSyncItsIdentity) {
  const server::Places places = {.data = kStorePath,
                                 .s3 = {.bucket = "tensorkeep",
                                        .prefix = RandomHash().Hex() + "/",
                                        .endpoint = Variable("TENSORKEEP_TEST_S3_ENDPOINT"),
                                        .cache_bytes = 0}};
  if (places.s3.endpoint.empty()) GTEST_SKIP() << "it needs tools/local_cluster.py";
  Rig rig;
  rig.os.SetHook([&](std::string_view operation, const Path& path) {
    if (operation != "sync" || path.stem() != "IDENTITY") return OkStatus();
    rig.disk->ForgetUnsyncedWrites(path);
    return Error(StatusCode::kInternal, "injected");
  });
  EXPECT_TRUE(Fails(server::Storage::Open(rig.os, places), StatusCode::kInternal, "injected"));
  rig.os.SetHook(nullptr);
  ASSERT_OK(server::Storage::Open(rig.os, places));
  std::mt19937_64 random(1);
  EXPECT_OK(server::Storage::Open(*rig.disk->AfterPowerLoss(0, random), places));
}

}  // namespace
}  // namespace tensorkeep
