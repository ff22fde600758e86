// Over gRPC, chunks travel as they are stored: compressed, and checked by the client.
#include "core/format/codec.h"
#include "tests/service/counting_transport.h"
#include "tests/service/fixture.h"

namespace tensorkeep {
namespace {

// Random bytes of four bits each, which compress to about half.
std::string Nibbles(uint64_t size, uint64_t seed) {
  std::string bytes = RandomBytes(size, seed);
  for (char& byte : bytes) byte &= 0x0F;
  return bytes;
}

class StoredBytesTest : public ServiceTest {
 protected:
  CountingTransport& calls_ = CountCallsOf(client_, server_->address(), TransportChoice::kGrpc);
};

TEST_F(StoredBytesTest, CompressedChunksTravelCompressedBothWays) {
  const Tensors model = {{"a", Nibbles(100, 1)},
                         {"b", Nibbles(5 * kMiB + 200'000, 2)},
                         {"noise", RandomBytes(kMiB, 3)},
                         {"z", Nibbles(7, 4)}};
  const SaveResult saved = Must(Save("r", model, {.compress = true}));
  EXPECT_EQ(calls_.Take("Write").bytes, saved.sent_bytes);
  EXPECT_NEAR(saved.sent_bytes, 3.6 * kMiB, 0.1 * kMiB);
  EXPECT_NEAR(saved.checkpoint.stored_bytes(), saved.sent_bytes, 30'000);
  EXPECT_EQ(saved.checkpoint.digest(), Must(Save("plain", model)).checkpoint.digest());

  EXPECT_TRUE(Must(LoadAll("r")) == model);
  EXPECT_NEAR(calls_.Take("Read").bytes, saved.sent_bytes, 200);
}

TEST_F(StoredBytesTest, ASliceThatBeginsWithinAChunkGetsTheLaterOnesCompressed) {
  const std::string values = Nibbles(9 * kMiB, 1);
  ASSERT_OK(Save("r", {{"w", values}}, {.compress = true}));
  std::string loaded(8 * kMiB, '\0');
  ASSERT_OK(
      Must(client_.Open("r"))->Load({"w", AsMutableBytes(loaded), Box{{12'345}, {loaded.size()}}}));
  EXPECT_TRUE(loaded == values.substr(12'345, loaded.size()));
  EXPECT_LT(calls_.Take("Read").bytes, 4.6 * kMiB);
}

TEST_F(StoredBytesTest, ABigEndianWriterCompressesAndTheServerCountsItsNan) {
  std::string little = Nibbles(2 * kMiB, 1);
  little.replace(kMiB, 4, FromHex("01 00 c0 7f"));
  const std::string big = ReverseEach(little, 4);
  CheckpointBuilder builder(v1::BYTE_ORDER_BIG);
  builder.AddTensor("w", v1::DTYPE_FLOAT32, {big.size() / 4}, AsBytes(big));
  const SaveResult saved = Must(client_.Save("r", Must(builder.Build()), {.compress = true}));
  EXPECT_LT(saved.sent_bytes, 1.2 * kMiB);
  EXPECT_EQ(saved.checkpoint.nan_count(), 1);
  EXPECT_TRUE(Must(LoadAll("r")).at("w") == little);
}

TEST_F(StoredBytesTest, RotIsRecordedByTheServerAndNeverLeftInTheTarget) {
  for (const bool compress : {false, true}) {
    const std::string values = Nibbles(kMiB, 1);
    ASSERT_OK(Save("r", {{"w", values}}, {.compress = compress}));
    FlipBit(Objects("segment").at(0), 300'000);
    std::string loaded = values;
    EXPECT_TRUE(Fails(Must(client_.Open("r"))->Load({"w", AsMutableBytes(loaded)}),
                      StatusCode::kDataLoss, "is damaged"));
    EXPECT_TRUE(Must(client_.List("r")).at(0).damaged());
    EXPECT_TRUE(loaded == std::string(kMiB, '\0'));
    ASSERT_OK(Purge("r"));
  }
}

TEST_F(StoredBytesTest, TheServerChecksWhatAClientHasCompressed) {
  const Tensors model = {{"w", Nibbles(10'000, 1)}};
  Upload upload = Must(client_.Begin("r", SourceOf(model).manifest(), {.compress = true}));
  v1::WriteRequest good;
  good.set_upload_id(upload.id());
  good.set_byte_order(v1::BYTE_ORDER_LITTLE);
  good.set_checksums(HashOf(AsBytes(model.at("w"))).Encode());
  std::string coded = model.at("w");
  coded.resize(
      PlaneEncoder().Encode(v1::DTYPE_UINT8, AsBytes(coded), AsMutableBytes(coded)).value_or(0));
  good.set_data(coded);
  good.add_sent_sizes(coded.size());
  const auto send = [&](const std::function<void(v1::WriteRequest&)>& change) {
    v1::WriteRequest request = good;
    change(request);
    return calls_.Call(*v1::WriteRequest::descriptor(), {},
                       [&](wire::Stream& stream) { return stream.Send(request); });
  };

  for (const size_t at : {size_t{0}, coded.size() / 2}) {
    EXPECT_TRUE(Fails(send([&](auto& request) { (*request.mutable_data())[at] ^= 0x10; }),
                      StatusCode::kDataLoss, "does not match the checksum"));
  }
  EXPECT_TRUE(IsRefused(send([](auto& request) { request.set_byte_order(v1::BYTE_ORDER_BIG); }),
                        "is little-endian and under"));
  EXPECT_TRUE(
      IsRefused(send([](auto& request) { request.add_sent_sizes(1); }), "as many sent sizes"));
  EXPECT_TRUE(IsRefused(send([](auto& request) { request.set_sent_sizes(0, 9'999); }),
                        "its message ends after"));
  ASSERT_OK(send([](auto&) {}));
  ASSERT_OK(upload.Commit());
  EXPECT_EQ(Must(LoadAll("r")), model);
}

}  // namespace
}  // namespace tensorkeep
