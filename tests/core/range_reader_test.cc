// Reading ranges through the page cache and past it.
#include "core/os/range_reader.h"

#include "tests/support/test_os.h"
#include "tests/support/testing.h"

namespace tensorkeep {
namespace {

class RangeReaderTest : public testing::Test {
 protected:
  RangeReaderTest() {
    WriteWholeFile(path_, bytes_);
    const auto file = Must(Os::Real().Open(path_, OpenMode::kRead));
    Must(file->Sync());
    file->DropCache();
  }

  const TempFolder folder_;
  const Path path_ = folder_ / "file";
  const std::string bytes_ = RandomBytes(5 * kMiB + 777, 1);
};

TEST_F(RangeReaderTest, AnyRangesInAnyOrderHaveTheFilesBytes) {
  std::mt19937_64 random(1);
  for (const CacheUse use : {CacheUse::kBypass, CacheUse::kFill}) {
    RangeReader reader = Must(RangeReader::Open(Os::Real(), path_));
    for (uint64_t i = 0, offset = 0; i < 300; ++i) {
      if (Between(random, 0, 4) == 0) offset = Between(random, 0, bytes_.size());
      const uint64_t most = uint64_t{1} << Between(random, 0, 22);
      std::string read(Between(random, 0, std::min(most, bytes_.size() - offset)), '\0');
      ASSERT_OK(reader.ReadAt(offset, AsMutableBytes(read), use));
      ASSERT_TRUE(read == bytes_.substr(offset, read.size())) << offset << " " << read.size();
      offset += read.size();
    }
    std::string past(5000, '\0');
    EXPECT_TRUE(Fails(reader.ReadAt(bytes_.size() - 4999, AsMutableBytes(past), use),
                      StatusCode::kOutOfRange, "ends before"));
  }
}

TEST_F(RangeReaderTest, SmallRangesInARowTakeFewReads) {
  TestOs os;
  int reads = 0;
  os.SetHook([&](std::string_view operation, const Path&) {
    reads += operation == "read" ? 1 : 0;
    return OkStatus();
  });
  RangeReader reader = Must(RangeReader::Open(os, path_));
  std::string read(1000, '\0');
  for (uint64_t offset = 0; offset < 5'000'000; offset += read.size())
    ASSERT_OK(reader.ReadAt(offset, AsMutableBytes(read), CacheUse::kFill));
  EXPECT_LT(reads, 30);
}

TEST_F(RangeReaderTest, AFailureToReadAheadIsNotTheRangesFailure) {
  TestOs os;
  os.SetHook([reads = 0](std::string_view operation, const Path&) mutable {
    return operation == "read" && reads++ == 0 ? Damaged("a bad block") : OkStatus();
  });
  std::string read(10, '\0');
  ASSERT_OK(Must(RangeReader::Open(os, path_)).ReadAt(5, AsMutableBytes(read), CacheUse::kBypass));
  EXPECT_EQ(read, bytes_.substr(5, 10));
}

}  // namespace
}  // namespace tensorkeep
