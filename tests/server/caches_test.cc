#include <thread>

#include "server/checkpoints/state/memory_cache.h"
#include "server/objects/chunk_cache.h"
#include "server/objects/disk_store.h"
#include "server/segments/object_io.h"
#include "tests/support/test_os.h"
#include "tests/support/testing.h"

namespace tensorkeep::server {
namespace {

class MemoryCacheTest : public testing::Test {
 protected:
  struct Value {
    uint64_t MemoryBytes() const { return bytes; }
    uint64_t bytes;
  };

  // Returns whether the value had to be loaded.
  bool Loads(const std::string& key, uint64_t bytes,
             MemoryCache::Cost cost = MemoryCache::Cost::kOrdinary) {
    bool loaded = false;
    const auto load = [&] {
      loaded = true;
      return std::make_shared<const Value>(bytes);
    };
    EXPECT_EQ(Must(cache_.Get<Value>(key, load, cost))->bytes, bytes);
    return loaded;
  }

  MemoryCache cache_{10 * kMiB};
};

TEST_F(MemoryCacheTest, TheLeastRecentlyUsedGoFirstAndTheBudgetHolds) {
  for (const char* key : {"a", "b", "c"}) EXPECT_TRUE(Loads(key, 3 * kMiB));
  EXPECT_FALSE(Loads("a", 3 * kMiB));
  EXPECT_TRUE(Loads("d", 3 * kMiB));
  EXPECT_LE(cache_.bytes(), 10 * kMiB);
  for (const char* key : {"a", "c", "d"}) EXPECT_FALSE(Loads(key, 3 * kMiB));
  EXPECT_TRUE(Loads("b", 3 * kMiB));
}

TEST_F(MemoryCacheTest, TheTwoLatestCostlyValuesStayWhateverTheirSize) {
  const auto loads = [&](const char* key) {
    return Loads(key, 20 * kMiB, MemoryCache::Cost::kCostly);
  };
  for (const char* key : {"a", "b", "c"}) EXPECT_TRUE(loads(key));
  for (const char* key : {"b", "c"}) EXPECT_FALSE(loads(key));
  EXPECT_TRUE(loads("a"));
}

TEST_F(MemoryCacheTest, AnErrorIsNotKeptAndManyThreadsLoadOnce) {
  const auto fail = []() -> StatusOr<std::shared_ptr<const Value>> { return Damaged("rot"); };
  EXPECT_TRUE(Fails(cache_.Get<Value>("a", fail), StatusCode::kDataLoss, "rot"));
  std::atomic<int> loads = 0;
  std::vector<std::jthread> threads(8);
  for (std::jthread& thread : threads)
    thread = std::jthread([&] { loads += Loads("a", 1) ? 1 : 0; });
  threads.clear();
  EXPECT_EQ(loads, 1);
  cache_.Forget("a");
  EXPECT_EQ(cache_.bytes(), 0);
}

class ChunkCacheTest : public testing::Test {
 protected:
  ChunkCacheTest() {
    Must(WriteObject(*remote_, "x", bytes_));
    remote_os_.SetHook([this](std::string_view operation, const Path&) {
      fetches_ += operation == "read" ? 1 : 0;
      return OkStatus();
    });
  }

  void ExpectRange(ChunkCache& cache, uint64_t offset, uint64_t size) const {
    std::string read;
    for (const SharedBytes& piece : Must(cache.Read("x", offset, size)))
      read += AsText(piece.bytes);
    EXPECT_TRUE(read == bytes_.substr(offset, size)) << size << " bytes at " << offset;
  }

  const TempFolder folder_;
  TestOs remote_os_;
  TestOs local_os_;
  const std::unique_ptr<ObjectStore> remote_ =
      Must(OpenDiskStore(remote_os_, folder_ / "remote", {.direct_reads = false}));
  const std::string bytes_ = RandomBytes(4 * kMiB + 5, 1);
  std::atomic<int> fetches_ = 0;
};

TEST_F(ChunkCacheTest, ReadersOfOneRangeShareOneFetchUntilItIsForgotten) {
  ChunkCache cache(local_os_, *remote_, folder_.path(), 64 * kMiB, 0);
  std::vector<std::jthread> threads(8);
  for (std::jthread& thread : threads) thread = std::jthread([&] { ExpectRange(cache, 7, kMiB); });
  threads.clear();
  ExpectRange(cache, 1000, 1000);
  EXPECT_EQ(fetches_, 1);
  cache.Forget("x", 1000, 1);
  ExpectRange(cache, 7, kMiB);
  EXPECT_EQ(fetches_, 2);
  EXPECT_TRUE(absl::IsOutOfRange(cache.Read("x", bytes_.size() - 1, 2).status()));
}

TEST_F(ChunkCacheTest, AnyRangeIsRightWhileTheRingTurnsAndTheDiskFails) {
  constexpr uint64_t kCapacity = kMiB;
  int operations = 0;
  local_os_.SetHook([&](std::string_view, const Path&) {
    return ++operations % 13 == 0 ? absl::InternalError("the disk") : OkStatus();
  });
  ChunkCache cache(local_os_, *remote_, folder_.path(), kCapacity, 0);
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (uint64_t seed = 0; seed < 4; ++seed) {
    threads.emplace_back([&, seed] {
      std::mt19937_64 random(seed);
      for (int i = 0; i < 500; ++i) {
        const uint64_t offset = Between(random, 0, bytes_.size() - 1);
        const uint64_t size = Between(random, 1, std::min(300 * kKiB, bytes_.size() - offset));
        ExpectRange(cache, offset, size);
        if (i % 8 == 0) cache.Forget("x", offset, size);
      }
    });
  }
}

}  // namespace
}  // namespace tensorkeep::server
