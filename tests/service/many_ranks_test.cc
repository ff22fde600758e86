// A rank's costs follow its own share, and not the size of its job.
#include "tests/service/counting_transport.h"
#include "tests/service/fixture.h"
#include "tests/support/ranks.h"

namespace tensorkeep {
namespace {

class ManyRanksTest : public ServiceTest {
 protected:
  // Returns the checkpoint's id.
  std::string SaveAll(const std::string& run, const JobState& job) {
    Upload upload = Must(client_.Begin(run, job.Describe()));
    return Finish(upload, job);
  }

  std::string Finish(Upload& upload, const JobState& job) {
    sent_bytes_ = 0;
    for (uint32_t rank = 0; rank < job.ranks; ++rank)
      sent_bytes_ += job.Write(client_, upload.id(), rank);
    return Must(upload.Commit()).id();
  }

  CountingTransport& calls_ = CountCallsOf(client_, server_->address(), TransportChoice::kGrpc);
  uint64_t sent_bytes_ = 0;
};

TEST_F(ManyRanksTest, ARanksMetadataDoesNotGrowWithItsJob) {
  std::map<std::string, std::vector<uint64_t>> bytes_per_rank;
  for (const uint32_t ranks : {2, 40}) {
    const std::string run = fmt::format("of-{}", ranks);
    SaveAll(run, {ranks});
    for (const char* method : {"ListMissing", "Open"}) calls_.Take(method);
    const JobState job = {.ranks = ranks, .step = 1};
    SaveAll(run, job);
    EXPECT_EQ(sent_bytes_, ranks * (job.tensors / 2 * job.row_bytes + JobState::kGeneratorBytes));
    for (uint32_t rank = 0; rank < ranks; ++rank)
      job.Restore(*Must(client_.OpenPart(run, {rank, ranks})), rank);
    for (const char* method : {"ListMissing", "ListChunks", "Open"})
      bytes_per_rank[method].push_back(calls_.Take(method).metadata_bytes / ranks);
  }
  for (const auto& [method, bytes] : bytes_per_rank) {
    EXPECT_GT(bytes[0], 0) << method;
    EXPECT_LT(bytes[1], bytes[0] * 13 / 10) << method;
  }
}

TEST_F(ManyRanksTest, AJobOfAnotherSizeGetsEveryRanksValues) {
  const JobState job = {5};
  SaveAll("r", job);
  const std::unique_ptr<Checkpoint> own = Must(client_.OpenPart("r", {3, 5}));
  EXPECT_TRUE(absl::IsNotFound(own->Find(JobState::GeneratorOf(2)).status()));
  EXPECT_EQ(Must(own->Inspect()).size(), job.tensors + 1);
  const std::unique_ptr<Checkpoint> all = Must(client_.OpenPart("r", {3, 4}));
  for (uint32_t rank = 0; rank < job.ranks; ++rank) job.Restore(*all, rank);
}

TEST_F(ManyRanksTest, OneRanksLeaseKeepsTheCheckpointForAll) {
  const JobState job = {3};
  const std::string name = NameById("r", SaveAll("r", job));
  std::unique_ptr<Checkpoint> leader = Must(client_.OpenPart(name, {0, 3}));
  ASSERT_OK(Purge(name));
  EXPECT_FALSE(Objects().empty());
  const std::unique_ptr<Checkpoint> other = Must(client_.OpenPart(name, {2, 3, false}));
  job.Restore(*other, 2);
  EXPECT_TRUE(absl::IsNotFound(client_.OpenPart("other/" + name, {2, 3, false}).status()));
  leader.reset();
  EXPECT_TRUE(Objects().empty());
}

TEST_F(ManyRanksTest, ASaveTakesItsShardsFromACheckpointOfItsOwnProject) {
  JobState job = {4};
  const SaveOptions options = {.shards_from = SaveAll("r", job)};
  v1::Manifest manifest = job.Describe();
  EXPECT_TRUE(IsRefused(client_.Begin("r", manifest, options), "may not list any"));
  manifest.clear_shards();
  EXPECT_TRUE(absl::IsNotFound(client_.Begin("other/r", manifest, options).status()));

  ++job.step;
  Upload upload = Must(client_.Begin("r", manifest, options));
  ASSERT_OK(Purge("r@1"));
  Finish(upload, job);
  Restart();
  for (uint32_t rank = 0; rank < job.ranks; ++rank) job.Restore(*Must(client_.Open("r")), rank);
  EXPECT_TRUE(absl::IsNotFound(client_.Begin("r", manifest, options).status()));
}

}  // namespace
}  // namespace tensorkeep
