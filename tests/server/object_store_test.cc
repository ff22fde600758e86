#include <algorithm>
#include <thread>

#include "core/config/setting.h"
#include "server/objects/disk_store.h"
#include "server/objects/s3/keys/find_keys.h"
#include "server/objects/s3/s3_store.h"
#include "server/segments/object_io.h"
#include "tests/support/testing.h"

namespace tensorkeep::server {
namespace {

using OpenStore = std::unique_ptr<ObjectStore> (*)(const Path& scratch);

// Every ObjectStore must pass this suite.
class ObjectStoreTest : public testing::TestWithParam<OpenStore> {
 protected:
  TempFolder scratch_;
  std::unique_ptr<ObjectStore> store_ = GetParam()(scratch_.path());
};

std::unique_ptr<ObjectStore> Disk(const Path& scratch) {
  return Must(OpenDiskStore(Os::Real(), scratch / "a/b"));
}

std::unique_ptr<ObjectStore> DirectDisk(const Path& scratch) {
  return Must(OpenDiskStore(Os::Real(), scratch, {.direct_reads = true}));
}

// A prefix within the bucket that tools/local_cluster.py provides.
std::unique_ptr<ObjectStore> S3(const Path& scratch) {
  const S3Options options = {.bucket = "tensorkeep",
                             .prefix = RandomHash().Hex() + "/a/",
                             .endpoint = Variable("TENSORKEEP_TEST_S3_ENDPOINT")};
  return OpenS3Store(Os::Real(), options, FindKeys(Os::Real(), options), scratch);
}

std::vector<OpenStore> S3IfRunning() {
  return Variable("TENSORKEEP_TEST_S3_ENDPOINT").empty() ? std::vector<OpenStore>()
                                                         : std::vector{&S3};
}

INSTANTIATE_TEST_SUITE_P(Disk, ObjectStoreTest, testing::Values(&Disk, &DirectDisk));
INSTANTIATE_TEST_SUITE_P(S3, ObjectStoreTest, testing::ValuesIn(S3IfRunning()));

TEST_P(ObjectStoreTest, KeepsObjectsOfAnySize) {
  for (const uint64_t size :
       {uint64_t{0}, uint64_t{1}, kBlockBytes - 1, kBlockBytes, 4 * kMiB, 4 * kMiB + 1}) {
    const std::string name = std::to_string(size);
    const std::string bytes = RandomBytes(size, size);
    ASSERT_OK(WriteObject(*store_, name, bytes));
    EXPECT_TRUE(Must(ReadObject(*store_, name, 0, size)) == bytes) << size;
    store_->Evict(name);
    EXPECT_EQ(Must(SizeOfObject(*store_, name)), size);
    std::string one_more(size + 1, '\0');
    EXPECT_TRUE(absl::IsOutOfRange(Must(store_->Open(name))->ReadAt(0, AsMutableBytes(one_more))))
        << size;
  }
}

TEST_P(ObjectStoreTest, KeepsOnlyWhatIsAdvancedOverOfWhatWasReserved) {
  const std::string bytes = RandomBytes(11 * kMiB + 17, 1);
  const std::unique_ptr<ObjectWriter> writer = Must(store_->Create("x", 30 * kMiB));
  std::mt19937_64 random(1);
  for (Bytes rest = AsBytes(bytes); !rest.empty();) {
    const MutableBytes room = Must(writer->Reserve(kMiB));
    const uint64_t used = std::min<uint64_t>(Between(random, 0, kMiB), rest.size());
    std::copy_n(rest.begin(), used, room.begin());
    writer->Advance(used);
    rest = rest.subspan(used);
  }
  ASSERT_OK(writer->Finish());
  EXPECT_TRUE(Must(ReadObject(*store_, "x", 5, bytes.size() - 5)) == bytes.substr(5));
  EXPECT_TRUE(Fails(ReadObject(*store_, "x", bytes.size(), 1), StatusCode::kDataLoss, "cut short"));
}

TEST_P(ObjectStoreTest, ReadsAnyRange) {
  const std::string bytes = RandomBytes(2 * kMiB + 100, 2);
  ASSERT_OK(WriteObject(*store_, "x", bytes));
  const uint64_t edges[] = {
      0,           1, kBlockBytes - 1, kBlockBytes, kMiB + 7, 2 * kMiB - 1, 2 * kMiB, 2 * kMiB + 1,
      bytes.size()};
  for (const uint64_t begin : edges) {
    for (const uint64_t end : edges) {
      if (end <= begin) continue;
      EXPECT_TRUE(Must(ReadObject(*store_, "x", begin, end - begin)) ==
                  bytes.substr(begin, end - begin))
          << begin << " to " << end;
    }
  }
}

TEST_P(ObjectStoreTest, ListsAndDeletes) {
  for (const char* name : {"b", "c", "a"}) ASSERT_OK(WriteObject(*store_, name, name));
  ASSERT_OK(store_->Delete(std::vector<std::string>{"b", "never-written"}));
  EXPECT_EQ(Must(store_->List()), (std::vector<std::string>{"a", "c"}));
  EXPECT_TRUE(Fails(SizeOfObject(*store_, "b"), StatusCode::kDataLoss, "missing"));
  EXPECT_TRUE(Fails(ReadObject(*store_, "b", 0, 1), StatusCode::kDataLoss, "missing"));
}

TEST_P(ObjectStoreTest, AnObjectIsNotAffectedByOthersAtTheSameTime) {
  std::vector<std::jthread> threads;
  threads.reserve(8);
  for (uint64_t i = 0; i < 8; ++i) {
    threads.emplace_back([this, i] {
      const std::string bytes = RandomBytes(300 * kKiB, i);
      EXPECT_OK(WriteObject(*store_, std::to_string(i), bytes));
      EXPECT_TRUE(ReadObject(*store_, std::to_string(i), i, 1000).value_or("") ==
                  bytes.substr(i, 1000));
    });
  }
}

}  // namespace
}  // namespace tensorkeep::server
