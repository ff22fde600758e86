// Over PostgreSQL, a segment's transactions run beside all others. Each test holds one of them just
// short of its commit, and lets a rival do the worst that it can meanwhile.
#include <future>
#include <map>

#include "server/catalog/tables/usage.h"
#include "server/checkpoints/lifecycle/collector.h"
#include "tests/faults/harness/cluster.h"
#include "tests/faults/harness/sample.h"
#include "tests/support/postgres.h"
#include "tests/support/test_os.h"

namespace tensorkeep {
namespace {

// The parameter picks the transaction to hold: 1 starts the segment, and 2 records it.
class SegmentRaces : public testing::TestWithParam<int> {
 protected:
  // The writer of a Sample's "frozen", which is the same in all.
  static constexpr uint32_t kFrozenWriter = 1;

  using Rival = std::function<void()>;

  // Writes one segment. `rivals` has what to run during each of its transactions, by number.
  Status WriteAgainst(const Upload& upload, std::map<int, Rival> rivals) {
    rivals_ = std::move(rivals);
    appends_ = 0;
    Status written = upload.Write(sample_.source(), kFrozenWriter).status();
    for (std::future<void>& each : running_) each.get();
    return written;
  }
  Status WriteAgainst(const Upload& upload, const Rival& rival) {
    return WriteAgainst(upload, std::map<int, Rival>{{GetParam(), rival}});
  }

  void BeforeCommit(server::Access access) {
    if (access != server::Access::kAppend) return;
    const auto rival = rivals_.find(++appends_);
    if (rival == rivals_.end()) return;
    // Where a lock keeps the rival waiting, the segment goes first.
    running_.emplace_back(std::async(std::launch::async, rival->second))
        .wait_for(std::chrono::milliseconds(700));
  }

  void Collect() {
    for (Node& node : cluster_.nodes()) EXPECT_OK(server::Collect(node.store));
  }

  void Purge(const std::string& name) {
    v1::DeleteRequest request;
    request.set_name(name);
    request.set_purge(true);
    EXPECT_OK(client_.Delete(request));
    Collect();
  }

  void ExpectCommitsWhole(Upload& upload) {
    ASSERT_OK(upload.Write(sample_.source()));
    const std::string name = Must(upload.Commit()).name();
    Collect();
    EXPECT_OK(Sample::ReadAndCheck(client_, name));
  }

  void TearDown() override {
    Collect();
    uint64_t bytes = 0;
    for (const auto& entry : std::filesystem::directory_iterator(folder_ / "objects"))
      bytes += RoundUp(entry.file_size(), 4096);
    const v1::Usage usage = Must(client_.GetUsage("p")).projects(0).usage();
    EXPECT_EQ(usage.stored_bytes(), bytes);
    EXPECT_EQ(usage.reserved_bytes(), 0);
    EXPECT_EQ(Must(cluster_.front().store.catalog().Read(server::TotalStoredBytes)), bytes)
        << "what quotas go by";
  }

  const TempFolder folder_;
  TestOs os_;
  const Sample sample_{{.number = 2}};
  std::atomic<int> appends_ = 0;
  std::map<int, Rival> rivals_;
  std::vector<std::future<void>> running_;
  Cluster cluster_{
      os_, folder_.path(), {}, [this](server::Access access) { BeforeCommit(access); }};
  const Client& client_ = cluster_.front().client;
};

INSTANTIATE_TEST_SUITE_P(Postgres, SegmentRaces, testing::ValuesIn(IfPostgresRuns({1, 2})));
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(SegmentRaces);

TEST_P(SegmentRaces, WhatItBorrowsOutlivesItsBase) {
  ASSERT_OK(client_.Save("p/r@1", Sample({.number = 1}).source()));
  Upload upload = Must(client_.Begin("p/r@2", sample_.source().manifest()));
  ASSERT_OK(WriteAgainst(upload, [&] { Purge("p/r@1"); }));
  ExpectCommitsWhole(upload);
}

TEST_P(SegmentRaces, WhatItBorrowsOutlivesTheLastReaderOfItsBase) {
  ASSERT_OK(client_.Save("p/r@1", Sample({.number = 1}).source()));
  std::unique_ptr<Checkpoint> reader = Must(client_.Open("p/r@1"));
  Upload upload = Must(client_.Begin("p/r@2", sample_.source().manifest()));
  const Rival purge = [&] { Purge("p/r@1"); };
  const Rival release = [&] {
    reader.reset();
    Collect();
  };
  ASSERT_OK(WriteAgainst(upload, {{GetParam(), release}, {3 - GetParam(), purge}}));
  ExpectCommitsWhole(upload);
}

TEST_P(SegmentRaces, AnAbortLeavesNothingStoredOrCharged) {
  const uint64_t others = Must(client_.Save("p/other", sample_.source())).checkpoint.stored_bytes();
  Upload upload = Must(client_.Begin("p/r", sample_.source().manifest()));
  const Status written = WriteAgainst(upload, [&] {
    EXPECT_OK(client_.Join(upload.id()).Abort());
    Collect();
  });
  EXPECT_TRUE(written.ok() || absl::IsFailedPrecondition(written)) << written;
  Collect();
  EXPECT_EQ(Must(client_.GetUsage("p")).projects(0).usage().stored_bytes(), others);
}

TEST_P(SegmentRaces, OneOfTwoAttemptsCounts) {
  Upload upload = Must(client_.Begin("p/r", sample_.source().manifest()));
  ASSERT_OK(WriteAgainst(upload, [&] { EXPECT_OK(upload.Write(sample_.source())); }));
  ExpectCommitsWhole(upload);
}

// Here the write fails: just after its first transaction, or just before its second.
TEST_P(SegmentRaces, OneThatFailsIsGivenUpWithoutWaitingForAWriter) {
  Upload upload = Must(client_.Begin("p/r", sample_.source().manifest()));
  const std::string_view failing = GetParam() == 1 ? "create" : "sync";
  os_.SetHook([failing](std::string_view operation, const Path& path) {
    const bool fails = operation == failing && path.extension() == ".segment";
    return fails ? Error(StatusCode::kInternal, "injected") : OkStatus();
  });
  std::future<Status> written;
  ASSERT_OK(cluster_.front().store.catalog().Write([&](server::Transaction& writer) {
    writer.Run("SET LOCAL idle_in_transaction_session_timeout = 0");
    writer.Flush();
    written = std::async(std::launch::async,
                         [&] { return upload.Write(sample_.source(), kFrozenWriter).status(); });
    EXPECT_EQ(written.wait_for(std::chrono::seconds(20)), std::future_status::ready);
  }));
  EXPECT_TRUE(Fails(written.get(), StatusCode::kInternal, "injected"));
  os_.SetHook(nullptr);
  ExpectCommitsWhole(upload);
}

}  // namespace
}  // namespace tensorkeep
