// Loads on the server's host, where the client reads the segments itself.
#include "tests/service/counting_transport.h"
#include "tests/service/fixture.h"

namespace tensorkeep {
namespace {

class LocalReadTest : public ServiceTest {
 protected:
  // Returns how many bytes of data have come over gRPC since the last call.
  uint64_t BytesOverGrpc() { return calls_.Take("Read").bytes; }

  static size_t OpenSegmentCount() {
    return std::ranges::count_if(std::filesystem::directory_iterator("/proc/self/fd"),
                                 [](const std::filesystem::directory_entry& entry) {
                                   std::error_code gone;
                                   return read_symlink(entry.path(), gone).extension() ==
                                          ".segment";
                                 });
  }

  ~LocalReadTest() override { os_.SetHook(nullptr); }

  CountingTransport& calls_ = CountCallsOf(client_, server_->address());
  // Four chunks, in one segment.
  const Tensors model_ = {{"w", RandomBytes(3 * kMiB + 100, 1)}};
};

TEST_F(LocalReadTest, NoDataCrossesTheSocketUnlessTheClientChoosesGrpc) {
  ASSERT_OK(Save("r", model_));
  EXPECT_TRUE(Must(LoadAll("r")) == model_);
  EXPECT_EQ(BytesOverGrpc(), 0);

  CountingTransport& calls = CountCallsOf(client_, server_->address(), TransportChoice::kGrpc);
  EXPECT_TRUE(Must(LoadAll("r")) == model_);
  EXPECT_EQ(calls.Take("Read").bytes, model_.at("w").size());
  EXPECT_EQ(calls.Take("Locate").calls, 0);
}

TEST_F(LocalReadTest, OnlyARepeatedLoadFillsThePageCache) {
  for (const TransportChoice choice : {TransportChoice::kAuto, TransportChoice::kGrpc}) {
    CountCallsOf(client_, server_->address(), choice);
    ASSERT_OK(Save("r", model_));
    const auto segment = Must(Os::Real().Open(Objects("segment").at(0), OpenMode::kRead));
    if (segment->IsCached(2 * kMiB)) GTEST_SKIP() << "this file system has no direct I/O";
    EXPECT_TRUE(Must(LoadAll("r")) == model_);
    EXPECT_FALSE(segment->IsCached(2 * kMiB));

    Wait(std::chrono::hours(1));
    EXPECT_TRUE(Must(LoadAll("r")) == model_);
    EXPECT_FALSE(segment->IsCached(2 * kMiB));
    EXPECT_TRUE(Must(LoadAll("r")) == model_);
    EXPECT_TRUE(segment->IsCached(2 * kMiB));
    ASSERT_OK(Purge("r"));
  }
}

TEST_F(LocalReadTest, CompressedAndReusedChunksAreReadLocallyToo) {
  Tensors model = model_;
  for (char& byte : model["w"]) byte &= 0x0F;
  EXPECT_LT(Must(Save("r", model, {.compress = true})).checkpoint.stored_bytes(), 2 * kMiB);
  model["w"][kMiB] ^= 1;
  EXPECT_EQ(Must(Save("r", model, {.compress = true})).sent_bytes, kMiB);
  EXPECT_TRUE(Must(LoadAll("r")) == model);
  EXPECT_EQ(BytesOverGrpc(), 0);
}

TEST_F(LocalReadTest, WideColumnsAreReadLocallyAndNarrowOnesByTheServer) {
  constexpr uint64_t kSide = 1500;
  const std::string values = RandomBytes(kSide * kSide, 2);
  CheckpointBuilder builder;
  builder.AddTensor("w", v1::DTYPE_UINT8, {kSide, kSide}, AsBytes(values));
  ASSERT_OK(client_.Save("r", Must(builder.Build())));
  const auto checkpoint = Must(client_.Open("r"));
  for (const uint64_t width : {700, 3}) {
    std::string expected;
    for (uint64_t row = 5; row < kSide; ++row) expected += values.substr(row * kSide + 11, width);
    std::string loaded(expected.size(), '\0');
    ASSERT_OK(checkpoint->Load({"w", AsMutableBytes(loaded), Box{{5, 11}, {kSide - 5, width}}}));
    EXPECT_TRUE(loaded == expected) << width;
    EXPECT_EQ(BytesOverGrpc(), width == 700 ? 0 : expected.size());
  }
}

TEST_F(LocalReadTest, ATensorOfManyWritersIsReadLocally) {
  constexpr uint32_t kWriters = 70;
  const std::string values = RandomBytes(kWriters * kKiB, 3);
  CheckpointBuilder builder;
  const uint32_t blob = builder.AddTensor("w", v1::DTYPE_UINT8, {values.size()});
  for (uint32_t i = 0; i < kWriters; ++i)
    builder.AddShard(blob, {{i * kKiB}, {kKiB}}, i, AsBytes(values).subspan(i * kKiB, kKiB));
  ASSERT_OK(client_.Save("r", Must(builder.Build())));
  EXPECT_TRUE(Must(LoadAll("r")).at("w") == values);
  EXPECT_EQ(BytesOverGrpc(), 0);
}

TEST_F(LocalReadTest, RotIsReportedAndRecordedAndNeverLeftInTheTarget) {
  ASSERT_OK(Save("r", model_));
  FlipBit(Objects("segment").at(0), 2 * kMiB);
  std::string loaded = model_.at("w");
  EXPECT_TRUE(Fails(Must(client_.Open("r"))->Load({"w", AsMutableBytes(loaded)}),
                    StatusCode::kDataLoss, "does not match its checksum"));
  EXPECT_FALSE(Must(client_.List("r")).at(0).damage().empty());
  EXPECT_TRUE(loaded.substr(2 * kMiB, kMiB) == std::string(kMiB, '\0'));
}

TEST_F(LocalReadTest, AClientThatCannotOpenTheFilesLoadsOverGrpc) {
  ASSERT_OK(Save("r", model_));
  // The segment is there only while the server opens it.
  const Path segment = Objects("segment").at(0);
  const Path hidden = folder_ / "hidden";
  std::filesystem::rename(segment, hidden);
  os_.SetHook([&](std::string_view operation, const Path& path) {
    std::error_code ignored;
    if (path != segment) return OkStatus();
    if (operation == "open") std::filesystem::create_hard_link(hidden, segment, ignored);
    if (operation == "read") std::filesystem::remove(segment, ignored);
    return OkStatus();
  });
  for (const uint64_t asks_for_extents : {1, 0}) {
    EXPECT_TRUE(Must(LoadAll("r")) == model_);
    EXPECT_EQ(BytesOverGrpc(), model_.at("w").size());
    EXPECT_EQ(calls_.Take("Locate").calls, asks_for_extents);
  }
  os_.SetHook(nullptr);
}

TEST_F(LocalReadTest, NoDescriptorOutlivesALoad) {
  ASSERT_OK(Save("r", model_));
  const auto checkpoint = Must(client_.Open("r"));
  ASSERT_OK(checkpoint->LoadBytes("w"));
  EXPECT_EQ(OpenSegmentCount(), 0);
}

TEST_F(LocalReadTest, ALoadGoesOnAfterTheServerHasRestarted) {
  ASSERT_OK(Save("r", model_));
  const auto checkpoint = Must(client_.Open("r"));
  ASSERT_OK(checkpoint->LoadBytes("w"));
  Restart();
  EXPECT_TRUE(Must(checkpoint->LoadBytes("w")) == model_.at("w"));
  EXPECT_EQ(BytesOverGrpc(), 0);
}

}  // namespace
}  // namespace tensorkeep
