#include "server/checkpoints/lifecycle/upkeep.h"
#include "tests/faults/harness/sampling.h"
#include "tests/faults/harness/scenarios.h"
#include "tests/support/testing.h"

namespace tensorkeep {
namespace {

enum class Errno : uint8_t { kEio, kEnospc };

// As core/os/posix.cc reports it. OK where the operation cannot fail in that way.
Status ErrorOf(Errno error, std::string_view operation) {
  if (error == Errno::kEio)
    return Error(operation == "read" ? StatusCode::kDataLoss : StatusCode::kInternal,
                 "injected EIO");
  const bool takes_room =
      TestOs::Changes(operation) && operation != "remove" && operation != "truncate";
  return takes_room ? Error(StatusCode::kResourceExhausted, "injected ENOSPC") : OkStatus();
}

// Once the disk is well again, the same process goes on, and so does the next after a kill, a loss
// of power, or both.
Status CheckAftermath(Rig& rig) {
  std::mt19937_64 random(RunSeed());
  Rig next(rig.disk->AfterKill(), rig.ledger);
  TK_RETURN_IF_ERROR(Annotate(next.Start(), "after a kill"));
  TK_RETURN_IF_ERROR(Annotate(Rig(next.disk->AfterPowerLoss(0, random), rig.ledger).Audit(),
                              "after a kill, a restart and a loss of power"));
  if (!rig.node) TK_RETURN_IF_ERROR(rig.Start());
  TK_RETURN_IF_ERROR(Annotate(Rig(rig.disk->AfterPowerLoss(0.5, random), rig.ledger).Audit(),
                              "after a loss of power at once"));
  // In another project, since a scenario may have filled its own.
  TK_RETURN_IF_ERROR(rig.Save("q/afterwards@1", {99}));
  TK_RETURN_IF_ERROR(Annotate(Rig(rig.disk->AfterPowerLoss(0, random), rig.ledger).Audit(),
                              "after a further save and a loss of power"));
  TK_RETURN_IF_ERROR(rig.CheckLedger());
  TK_RETURN_IF_ERROR(rig.CheckTrash());
  return rig.CheckNothingLeaks();
}

class IoErrorTest : public testing::TestWithParam<Scenario> {
 protected:
  // False if the scenario has no such operation.
  static bool FailOperation(int number, Errno error, bool lasting) {
    const std::unique_ptr<Rig> rig = GetParam().arrange();
    int seen = 0;
    std::string failed;
    rig->os.SetHook([&](std::string_view operation, const Path& path) {
      Status injected = ErrorOf(error, operation);
      if (injected.ok() || seen++ < number || (!lasting && !failed.empty())) return OkStatus();
      if (failed.empty()) failed = fmt::format("{} {}", operation, path.string());
      if (operation == "sync") rig->disk->ForgetUnsyncedWrites(path);
      return injected;
    });
    const Status result = GetParam().act(*rig);
    rig->os.SetHook(nullptr);

    SCOPED_TRACE(fmt::format("operation {}, {}, fails {}: {}", number, failed,
                             lasting ? "lastingly" : "once", result.ToString()));
    if (!result.ok()) {
      EXPECT_NE(MessageOf(result).find("injected"), std::string_view::npos) << "name the cause";
      // A change that only the journal lacks is in force, so its client is told to ask again.
      if (!absl::IsUnavailable(result) && !absl::IsDeadlineExceeded(result)) {
        EXPECT_EQ(absl::IsResourceExhausted(result), error == Errno::kEnospc);
      }
    }
    EXPECT_OK(CheckAftermath(*rig));
    return !failed.empty();
  }
};

TEST_P(IoErrorTest, TheCallNamesTheCauseAndNothingIsLostOrLeaked) {
  int cases = 0;
  int offset = 0;
  for (const Errno error : {Errno::kEio, Errno::kEnospc}) {
    for (const bool lasting : {false, true}) {
      // Each mode starts elsewhere, so that together they step over less.
      const int first = (FirstCase() + offset++ * Stride() / 4) % Stride();
      for (int number = first; !HasFailure() && FailOperation(number, error, lasting);
           number += Stride())
        ++cases;
    }
  }
  // A stride can step over the last of a scenario's operations, in each of the four modes.
  EXPECT_GT(cases * Stride() + 4 * (Stride() - 1), 30);
  RecordProperty("cases", cases);
}

INSTANTIATE_TEST_SUITE_P(Scenarios, IoErrorTest, testing::ValuesIn(AllScenarios()),
                         testing::PrintToStringParamName());

TEST(IoError, AnObjectThatCannotBeDeletedHoldsUpNoOther) {
  Rig rig;
  Must(rig.Start());
  for (const uint32_t run : {1, 2}) Must(rig.Save(fmt::format("p/r{}@1", run), {run}));
  Path stuck;
  rig.os.SetHook([&](std::string_view operation, const Path& path) {
    if (operation == "remove" && path.extension() == ".segment" && stuck.empty()) stuck = path;
    return operation == "remove" && path == stuck ? Error(StatusCode::kInternal, "immutable")
                                                  : OkStatus();
  });
  EXPECT_TRUE(Fails(rig.Purge("p/r1@1"), StatusCode::kInternal, "immutable"));
  EXPECT_OK(rig.Purge("p/r2@1")) << "it is not this command's object";
  EXPECT_OK(Must(rig.client().Begin("p/r3", Sample({4}).source().manifest())).Abort());
  EXPECT_EQ(Must(rig.disk->List(stuck.parent_path())), std::vector{stuck.filename().string()});
  EXPECT_OK(rig.Save("p/r1@2", {3}, {.abort_older = true}));
  rig.os.SetHook(nullptr);
  EXPECT_OK(rig.CheckNothingLeaks());
}

}  // namespace
}  // namespace tensorkeep
