// The rules by which servers share a catalog, on a clock that the test moves. tests/cluster has
// real servers over PostgreSQL.
#include <set>

#include "server/catalog/tables/objects.h"
#include "server/checkpoints/integrity/backup.h"
#include "server/checkpoints/integrity/scrub.h"
#include "server/checkpoints/lifecycle/collector.h"
#include "server/checkpoints/state/job_lease.h"
#include "server/segments/object_io.h"
#include "tests/service/fixture.h"

namespace tensorkeep {
namespace {

using std::chrono::hours;
using std::chrono::seconds;

class SharingTest : public ServiceTest {
 protected:
  server::Store& Share() {
    settings_.shared = true;
    // The running server's own scrub comes too late to take part.
    settings_.scrub_every = hours(1);
    Restart();
    return server_->store();
  }

  server::Store& first_ = Share();
  // It shares nothing else with the first.
  server::Store second_ = {first_.catalog(), first_.objects(), first_.journal(), settings_};
  const Tensors model_ = {{"w", RandomBytes(9 * kMiB, 1)}};
};

TEST_F(SharingTest, AnObjectThatLandsAfterItsUploadEndedIsDeletedAllTheSame) {
  Upload upload = Must(client_.Begin("r", SourceOf(model_).manifest()));
  const server::ObjectRow row = {RandomHash(), "segment", "default", "r", upload.id()};
  ASSERT_OK(second_.catalog().Write([&](server::Transaction& tx) { InsertObject(tx, row); }));
  ASSERT_OK(upload.Abort());
  // Its server finishes it, and dies.
  ASSERT_OK(WriteObject(second_.objects(), ObjectName(row.id, row.kind), "late"));

  Wait(hours(23));
  EXPECT_EQ(Objects().size(), 1);
  EXPECT_EQ(Must(client_.GetUsage("default")).runs_size(), 0);
  Wait(hours(2));
  EXPECT_TRUE(Objects().empty());
  EXPECT_FALSE(
      Must(first_.catalog().Read([&](server::Transaction& tx) { return FindObject(tx, row.id); })));
}

TEST_F(SharingTest, ATurnIsOneServersUntilItEndsOrRunsOut) {
  std::unique_ptr<server::JobLease> turn = Must(server::JobLease::Take(first_, "job"));
  ASSERT_TRUE(turn);
  EXPECT_FALSE(Must(server::JobLease::Take(second_, "job")));
  EXPECT_TRUE(Must(server::JobLease::Take(second_, "job", "on something else")));
  os_.Advance(settings_.lease);
  const std::unique_ptr<server::JobLease> successor = Must(server::JobLease::Take(second_, "job"));
  EXPECT_TRUE(successor);
  turn.reset();
  EXPECT_FALSE(Must(server::JobLease::Take(first_, "job")));
}

TEST_F(SharingTest, OneServerInEachPeriodHasTheRound) {
  EXPECT_TRUE(Must(TakePeriodicJob(first_, "job", hours(1))));
  EXPECT_FALSE(Must(TakePeriodicJob(second_, "job", hours(1))));
  os_.Advance(hours(1));
  EXPECT_TRUE(Must(TakePeriodicJob(second_, "job", hours(1))));
}

TEST_F(SharingTest, TwoScrubsCheckEachCheckpointOnce) {
  for (const char* name : {"a", "b", "c"}) ASSERT_OK(Save(name, model_));
  os_.Advance(hours(2));
  std::multiset<std::string> checked;
  const auto note = [&](const server::CheckpointRow& row) { checked.insert(row.run); };
  const server::Scrubber inner = {second_, [](auto) { return OkStatus(); }, note};
  // The second runs while the first is in the middle of a checkpoint.
  const server::Scrubber outer = {first_, [&](auto) { return inner.Run(); }, note};
  ASSERT_OK(outer.Run());
  EXPECT_EQ(checked, (std::multiset<std::string>{"a", "b", "c"}));
}

TEST_F(SharingTest, NoServerDeletesWhatAnotherIsBackingUp) {
  ASSERT_OK(Save("r", model_));
  const size_t object_count = Objects().size();
  size_t sent = 0;
  ASSERT_OK(Backup(second_, {}, [&](const v1::BackupResponse& part) {
    EXPECT_EQ(part.damage(), "");
    if (sent == 0) Must(Purge("r"));
    sent += part.path().starts_with("objects/") ? 1 : 0;
    return OkStatus();
  }));
  EXPECT_EQ(sent, object_count);
  Must(Collect(first_));
  EXPECT_TRUE(Objects().empty());
}

TEST_F(SharingTest, ABackupThatHasLostItsHoldFails) {
  server::Settings brief = settings_;
  brief.lease = seconds(1);
  server::Store slow = {first_.catalog(), first_.objects(), first_.journal(), brief};
  const auto stall = [&](const v1::BackupResponse&) {
    std::this_thread::sleep_for(brief.lease);
    return OkStatus();
  };
  EXPECT_TRUE(Fails(Backup(slow, {}, stall), StatusCode::kUnavailable, "longer than a lease"));
}

TEST_F(SharingTest, AServerThatStartsGivesUpNoWriteOfAnother) {
  const Upload upload = Must(client_.Begin("r", SourceOf(model_).manifest()));
  const server::ObjectRow row = {RandomHash(), "segment", "default", "r", upload.id()};
  ASSERT_OK(second_.catalog().Write([&](server::Transaction& tx) { InsertObject(tx, row); }));
  Restart();
  EXPECT_TRUE(Must(server_->store().catalog().Read(
      [](server::Transaction& tx) { return HasObject(tx, server::ObjectState::kWriting); })));
}

}  // namespace
}  // namespace tensorkeep
