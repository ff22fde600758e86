#include "core/format/delta.h"

#include "core/base/limits.h"
#include "core/format/chunk_encoder.h"
#include "core/tensor/kernels/kernels.h"
#include "tests/support/testing.h"

namespace tensorkeep {

namespace {

constexpr v1::Dtype kDtypes[] = {v1::DTYPE_UINT8, v1::DTYPE_BFLOAT16,  v1::DTYPE_FLOAT32,
                                 v1::DTYPE_INT64, v1::DTYPE_COMPLEX64, v1::DTYPE_Q4_0};

// Returns "" if the delta does not fit in `room` bytes.
std::string DeltaOf(v1::Dtype dtype, const std::string& before, const std::string& after,
                    uint64_t room = 3 * kMaxChunkBytes) {
  std::string delta(room, '\0');
  const auto size =
      DeltaEncoder().Encode(dtype, AsBytes(before), AsBytes(after), AsMutableBytes(delta));
  return delta.substr(0, size.value_or(0));
}

TEST(Delta, ItHasTheBytesThatTheFormatSpecifies) {
  std::string before(600, '\0');
  std::string after = before;
  before.replace(2, 2, FromHex("ff 00"));
  after.replace(2, 2, FromHex("00 01"));
  after.replace(598, 2, FromHex("fe ff"));
  // Word 1 rises by 1, and after 255 + 42 equal words, word 299 falls by 2.
  const std::string expected = FromHex("02 03000000 02000000 03000000 01 ff 2a 0200 0300");
  EXPECT_EQ(DeltaOf(v1::DTYPE_BFLOAT16, before, after), expected);
  ASSERT_OK(DeltaDecoder().Apply(AsBytes(expected), AsMutableBytes(before)));
  EXPECT_EQ(before, after);
}

TEST(Delta, AnyChangesOfAnyDtypeComeBack) {
  std::mt19937_64 random(1);
  DeltaDecoder decoder;
  for (int round = 0; round < 120; ++round) {
    const uint64_t size = round == 0 ? kMaxChunkBytes : 72 * Between(random, 1, 1000);
    std::string before = RandomBytes(size, random());
    std::string after = before;
    const uint64_t longest_gap = uint64_t{1} << Between(random, 0, 17);
    for (uint64_t at = random() % longest_gap; at < size; at += Between(random, 1, longest_gap))
      after[at] = static_cast<char>(after[at] + Between(random, 1, round % 2 == 0 ? 3 : 255));
    const std::string delta = DeltaOf(kDtypes[round % std::size(kDtypes)], before, after);
    ASSERT_OK(decoder.Apply(AsBytes(delta), AsMutableBytes(before))) << round;
    ASSERT_TRUE(before == after) << round;
  }
}

TEST(Delta, EveryBuildOfTheKernelsFindsTheSameChanges) {
  const std::string before = RandomBytes(80'008, 1);
  std::string after = before;
  for (size_t at = 0; at < after.size(); at += 1 + at / 50) after[at] ^= 0x55;
  for (const size_t width : {1, 2, 4, 8}) {
    uint64_t differing = 0;
    for (size_t at = 0; at < after.size(); at += width)
      differing += before.compare(at, width, after, at, width) != 0 ? 1 : 0;
    for (const Kernels& kernels : SupportedKernels()) {
      std::vector<std::byte> gaps(after.size());
      std::vector<std::byte> steps(after.size());
      Changes changes = {.gaps = gaps.data(), .steps = steps.data()};
      const size_t count = after.size() / width;
      kernels.find_changes(AsBytes(before).data(), AsBytes(after).data(), count, width, changes);
      EXPECT_EQ(changes.step_count, differing);
      std::string result = before;
      EXPECT_TRUE(kernels.apply_changes(changes, AsMutableBytes(result).data(), count, width));
      EXPECT_TRUE(result == after) << kernels.instruction_set;
    }
  }
}

TEST(Delta, OneThatDoesNotFitItsChunkIsRefused) {
  std::string chunk(8, 'x');
  for (const char* hex :
       {"", "03 00000000 00000000 00000000", "02 01000000 01000000 01000000 04 0100",
        "02 01000000 00000000 01000000 00", "02 01000000 01000000 01000000 ff 0100",
        "02 05000000 00000000 05000000 ffffffffff", "02 01000000 01000000 09000000 00"}) {
    EXPECT_TRUE(
        absl::IsDataLoss(DeltaDecoder().Apply(AsBytes(FromHex(hex)), AsMutableBytes(chunk))))
        << hex;
  }
}

TEST(Delta, AChunkIsStoredAsOneOnlyIfThatIsSmaller) {
  std::string mask = RandomBytes(64 * kKiB, 1);
  for (char& each : mask) each &= 1;
  const ChunkEntry raw = {.size = 64 * kKiB, .stored_size = 64 * kKiB};
  const auto codec_of = [&](std::string chunk) {
    return ChunkEncoder(/*compress=*/true)
        .Encode(v1::DTYPE_UINT8, AsMutableBytes(chunk), ChunkEncoder::Base{&raw, AsBytes(mask)})
        .codec;
  };
  EXPECT_EQ(codec_of("x" + mask.substr(1)), Codec::kDelta);
  EXPECT_EQ(codec_of(std::string(mask.size(), '\0')), Codec::kPlanes);
  EXPECT_EQ(codec_of(RandomBytes(mask.size(), 2)), Codec::kRaw);
}

}  // namespace

}  // namespace tensorkeep
