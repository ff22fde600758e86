// Each driver has a run of its own, on which it checks the promises after every action, while all
// share the catalog, one another's chunks, one contested run, and the background work.
#include <barrier>
#include <shared_mutex>

#include "client/transfer/backup/backup.h"
#include "server/app/rebuild.h"
#include "server/checkpoints/integrity/scrub.h"
#include "server/checkpoints/lifecycle/trash.h"
#include "server/checkpoints/lifecycle/upkeep.h"
#include "server/rpc/slots.h"
#include "tests/faults/harness/cluster.h"
#include "tests/faults/harness/run_driver.h"
#include "tests/faults/harness/sampling.h"
#include "tests/faults/harness/simulated_disk.h"
#include "tests/support/postgres.h"
#include "tests/support/test_os.h"
#include "tests/support/testing.h"

namespace tensorkeep {
namespace {

constexpr int kRounds = 2;
constexpr int kActionsPerRound = 50;

void BackUpAndReadAll(const Client& client, const DamageLog& damage) {
  SimulatedDisk disk;
  // The test flips bits, but it never takes an object away or cuts one short.
  const BackupResult backup = Must(BackUp(client, kStorePath, {}, disk));
  for (const std::string& problem : backup.problems)
    EXPECT_TRUE(problem.ends_with("does not match its checksum")) << problem;
  const std::unique_ptr<Node> restored = Must(Node::Start(disk));
  for (const v1::CheckpointInfo& info : Must(restored->client.List()))
    EXPECT_TRUE(Must(restored->client.Verify(info)).problems.empty() || damage.Has(info.id()));
}

void DoUpkeep(Node& node) {
  EXPECT_OK(server::WatchClock(node.store));
  EXPECT_OK(server::ExpireLeases(node.store));
  EXPECT_OK(server::ApplyAllPolicies(node.store));
  EXPECT_OK(server::MaintainTrash(node.store));
}

// A jump of the clock would end the leases of a scrub and of a backup, which only servers that
// share a catalog take. So they hold `clock` meanwhile.
void KeepUp(const std::stop_token& stop, Node& node, const DamageLog& damage,
            std::shared_mutex& clock) {
  const server::Scrubber scrubber = {node.store, [](auto) { return OkStatus(); },
                                     [&](const server::CheckpointRow& row) {
                                       EXPECT_TRUE(!row.damaged() || damage.Has(row.id))
                                           << row.damage;
                                     }};
  for (int turn = 0; !stop.stop_requested(); ++turn) {
    DoUpkeep(node);
    {
      std::shared_lock no_jumps(clock, std::defer_lock);
      if (node.store.settings().shared) no_jumps.lock();
      EXPECT_OK(scrubber.Run());
      if (turn % 16 == 0) BackUpAndReadAll(node.client, damage);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

// All that a client can ask of the runs' histories.
std::string DescribeAll(const Client& client) {
  std::string text;
  for (const auto list : {&Client::List, &Client::ListDeleted}) {
    for (v1::CheckpointInfo info : Must((client.*list)(""))) {
      // Only the catalog knows when it was checked, and the trash's clock stands still meanwhile.
      info.clear_verified_unix_ms();
      info.mutable_in_trash()->clear_seconds_left();
      text += info.DebugString();
    }
  }
  return text;
}

void ExpectTheStoreAloneKnowsAll(Node& node, const Path& folder) {
  Must(node.store.journal().Flush());
  const TempFolder copy;
  for (const char* part : {"FORMAT", "objects", "journal"})
    std::filesystem::copy(folder / part, copy / part);
  Must(server::RebuildCatalog(Os::Real(), {copy.path()}, server::RebuildMode::kForce));
  EXPECT_EQ(DescribeAll(Must(Node::Start(Os::Real(), copy.path()))->client),
            DescribeAll(node.client));
}

void ExpectPurgingLeavesNothing(Node& node, const Path& objects) {
  v1::DeleteRequest whole_run;
  whole_run.set_whole_run(true);
  whole_run.set_purge(true);
  const v1::GetUsageResponse usage = Must(node.client.GetUsage("p"));
  for (const v1::RunUsage& run : usage.runs()) {
    whole_run.set_name(run.name());
    if (run.usage().checkpoint_count() + run.usage().trash_count() > 0) {
      EXPECT_OK(node.client.Delete(whole_run));
    }
  }
  EXPECT_OK(server::ExpireLeases(node.store));
  EXPECT_EQ(Must(Os::Real().List(objects)), std::vector<std::string>());
  EXPECT_EQ(Must(node.client.GetUsage("p")).projects(0).usage().ByteSizeLong(), 0);
}

// The lease is long, so that only the test's clock ends one.
constexpr server::Settings kSettings = {.lease = std::chrono::hours(1),
                                        .scrub_every = std::chrono::seconds(1)};

// `node` has the drivers' client. Each of `keepers` does the background work.
void Race(uint64_t seed, TestOs& os, const Path& folder, Node& node,
          const std::vector<Node*>& keepers) {
  std::shared_mutex clock;
  DamageLog damage;
  std::barrier all_here(RunDriver::kRuns);
  const auto drive = [&](int number) {
    SCOPED_TRACE(fmt::format("seed {}, run {}", seed, number));
    RunDriver driver(node, folder / "objects", damage, number, seed * RunDriver::kRuns + number);
    const auto together = [&](const auto& change) {
      all_here.arrive_and_wait();
      if (number == 0) {
        const std::scoped_lock lock(clock);
        change();
      }
      all_here.arrive_and_wait();
    };
    for (int round = 0; round < kRounds; ++round) {
      for (int i = 0; i < kActionsPerRound && !testing::Test::HasFailure(); ++i) driver.Act();
      driver.StopAllReading();
      // The clock jumps while nobody holds a reader's lease: past the uploads' leases and the
      // policies' age, and then a year ahead and back.
      together([&] { os.Advance(kSettings.lease + RunDriver::kMaxAge); });
      driver.RaceTheLease();
      together([&] {
        os.Advance(std::chrono::years(1));
        DoUpkeep(node);
        os.Advance(-std::chrono::years(1));
      });
      driver.Check();
    }
  };
  {
    std::vector<std::jthread> upkeep;
    upkeep.reserve(keepers.size());
    for (Node* keeper : keepers)
      upkeep.emplace_back(KeepUp, std::ref(*keeper), std::cref(damage), std::ref(clock));
    std::vector<std::jthread> drivers;
    drivers.reserve(RunDriver::kRuns);
    for (int number = 0; number < RunDriver::kRuns; ++number) drivers.emplace_back(drive, number);
  }
  ExpectTheStoreAloneKnowsAll(node, folder);
  ExpectPurgingLeavesNothing(node, folder / "objects");
}

TEST(Races, ThePromisesHoldAfterEveryAction) {
  int actions = 0;
  for (int number = 0; number < 40 && !HasFailure(); number += Stride()) {
    const TempFolder folder;
    TestOs os;
    const std::unique_ptr<Node> node = Must(Node::Start(os, folder.path(), kSettings));
    Race(RunSeed() + number, os, folder.path(), *node, {node.get()});
    actions += kRounds * RunDriver::kRuns * kActionsPerRound;
  }
  RecordProperty("cases", actions);
}

class ClusterRaces : public testing::TestWithParam<bool> {};
INSTANTIATE_TEST_SUITE_P(Postgres, ClusterRaces, testing::ValuesIn(IfPostgresRuns({true})));
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(ClusterRaces);

TEST_P(ClusterRaces, ThePromisesHoldOnThreeServers) {
  for (int number = 0; number < 10 && !HasFailure(); number += Stride()) {
    const TempFolder folder;
    TestOs os;
    // Now and then a change stays uncommitted for a while, as it would on a distant database.
    std::atomic<uint64_t> commits = 0;
    Cluster cluster(os, folder.path(), kSettings, [&](server::Access access) {
      if (access != server::Access::kRead && ++commits % 16 == 0)
        std::this_thread::sleep_for(std::chrono::milliseconds(5));
    });
    Race(RunSeed() + number, os, folder.path(), cluster.front(),
         {&cluster.nodes().front(), &cluster.nodes().back()});
  }
}

TEST(Races, SlotsGoToWaitersInTheirOrderAndAFullQueueIsRefusedAtOnce) {
  constexpr std::chrono::hours kForever(1);
  server::Slots slots(1, 3);
  ASSERT_TRUE(slots.Take(kForever));
  EXPECT_FALSE(slots.Take(std::chrono::milliseconds(1)));
  std::vector<size_t> served;  // Guarded by the one slot.
  std::vector<std::jthread> waiters;
  for (size_t i = 0; i < 3; ++i) {
    waiters.emplace_back([&, i] {
      EXPECT_TRUE(slots.Take(kForever));
      served.push_back(i);
      slots.Return();
    });
    while (slots.waiting() <= i) std::this_thread::yield();
  }
  EXPECT_FALSE(slots.Take(kForever));
  slots.Return();
  waiters.clear();
  EXPECT_EQ(served, (std::vector<size_t>{0, 1, 2}));
}

}  // namespace
}  // namespace tensorkeep
