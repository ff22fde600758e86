#include <bit>

#include "core/format/codec.h"
#include "core/format/commit_record.h"
#include "core/format/layout.h"
#include "core/tensor/cast.h"
#include "core/tensor/dtype.h"
#include "tests/support/testing.h"

namespace tensorkeep::server {
namespace {

void AddBlob(v1::Manifest& manifest, v1::Dtype dtype, uint64_t elements) {
  v1::Blob& blob = *manifest.add_blobs();
  blob.set_name(std::to_string(manifest.blobs_size()));
  blob.set_dtype(dtype);
  blob.add_shape(elements);
}

// The encoded size over the plain size, having checked that it decodes to the same bytes.
double RoundTrip(v1::Dtype dtype, const std::string& chunk) {
  std::string encoded = chunk;
  const std::optional<uint64_t> size =
      PlaneEncoder().Encode(dtype, AsBytes(encoded), AsMutableBytes(encoded));
  std::string decoded = encoded;
  if (size) Must(PlaneDecoder().Decode(AsBytes(encoded).first(*size), AsMutableBytes(decoded)));
  EXPECT_TRUE(decoded == chunk) << InfoOf(dtype).name;
  return static_cast<double>(size.value_or(chunk.size())) / static_cast<double>(chunk.size());
}

std::string NormalWeights(v1::Dtype dtype) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal(0, 0.02F);
  std::string floats;
  for (uint64_t i = 0; i < kMiB / InfoOf(dtype).unit_bytes; ++i)
    AppendLittle(std::bit_cast<uint32_t>(normal(random)), floats);
  std::string weights(kMiB, '\0');
  Cast(v1::DTYPE_FLOAT32, AsBytes(floats), dtype, AsMutableBytes(weights));
  return weights;
}

TEST(Plan, ChunksAreWholeUnitsAndSegmentsHoldUpTo64MiB) {
  v1::Manifest manifest;
  AddBlob(manifest, v1::DTYPE_Q6_K, uint64_t{256} * 5000);
  AddBlob(manifest, v1::DTYPE_FLOAT32, 0);
  AddBlob(manifest, v1::DTYPE_UINT8, 4 * kGiB + 1);
  const Plan plan(manifest, kMaxSegmentBytes);

  const std::vector<Plan::Chunk> first = plan.ChunksOf(0);
  EXPECT_EQ(first[0].size(), 4993 * 210);
  EXPECT_EQ(first[1].size(), 7 * 210);
  EXPECT_EQ(first.size(), 2 + 62);
  ASSERT_EQ(plan.segments().size(), 65);
  const Plan::Chunk last = plan.ChunksOf(64).back();
  EXPECT_EQ(last.in_shard, 4096);
  EXPECT_EQ(last.size(), 1);
  EXPECT_EQ(plan.Locate(last).segment, 64);
  EXPECT_EQ(plan.Locate(last).position, 2);
}

TEST(Plan, TinyTensorsShareSegmentsUpToACount) {
  v1::Manifest manifest;
  for (uint32_t i = 0; i <= kMaxSegmentChunks; ++i) AddBlob(manifest, v1::DTYPE_INT8, 1);
  const Plan plan(manifest, kMaxSegmentBytes);
  ASSERT_EQ(plan.segments().size(), 2);
  EXPECT_EQ(plan.segments()[1].chunk_count, 1);
}

TEST(Codec, NormalWeightsShrinkToTheirTargets) {
  EXPECT_LE(RoundTrip(v1::DTYPE_BFLOAT16, NormalWeights(v1::DTYPE_BFLOAT16)), 0.67);
  EXPECT_LE(RoundTrip(v1::DTYPE_FLOAT32, NormalWeights(v1::DTYPE_FLOAT32)), 0.84);
}

TEST(Codec, NoiseStaysRawAndRepeatsShrinkInEveryDtype) {
  for (const DtypeInfo& info : AllDtypes()) {
    EXPECT_EQ(RoundTrip(info.dtype, RandomBytes(uint64_t{info.unit_bytes} * 100, 1)), 1)
        << info.name;
    std::string repeats;
    for (int i = 0; i < 1000; ++i) repeats += RandomBytes(info.unit_bytes, i / 500);
    EXPECT_LT(RoundTrip(info.dtype, repeats), 0.25) << info.name;
  }
}

TEST(Codec, DecodingMangledBytesNeverGoesOutOfBounds) {
  std::string chunk = NormalWeights(v1::DTYPE_FLOAT32).substr(0, 4096);
  std::string encoded = chunk;
  encoded.resize(PlaneEncoder()
                     .Encode(v1::DTYPE_FLOAT32, AsBytes(chunk), AsMutableBytes(encoded))
                     .value_or(0));
  PlaneDecoder decoder;
  for (size_t size = 0; size < encoded.size(); size += 7) {
    EXPECT_TRUE(
        absl::IsDataLoss(decoder.Decode(AsBytes(encoded).first(size), AsMutableBytes(chunk))))
        << size;
    std::string mangled = encoded;
    mangled[size] = static_cast<char>(~mangled[size]);
    decoder.Decode(AsBytes(mangled), AsMutableBytes(chunk)).IgnoreError();
  }
}

// tests/e2e/test_stored_format.py reads whole stores by the letter of docs/stored-format.md.
TEST(SegmentIndex, EncodesToTheDocumentedBytes) {
  const Hash own = {0, 1};
  const SegmentIndex index = {
      {0, 0xCC}, 7, {{{0xAA, 0xBB}, 0x100, {2, 3}, {0, 0xDD}, 0x40, 0x50, Codec::kPlanes}}};
  const std::string encoded =
      FromHex(
          "00000000000000aa00000000000000bb 00010000 02000000 03000000 40000000 50000000 0100 0100"
          "000000000000000000000000000000dd 000000000000000000000000000000cc 07000000 01000000 "
          "01000000") +
      "TKSEGMNT" + FromHex("01000000");
  EXPECT_EQ(index.Encode(own), encoded);
  EXPECT_EQ(Must(SegmentIndex::Decode(own, AsBytes(encoded))).Encode(own), encoded);
  for (size_t size = 0; size < encoded.size(); ++size)
    EXPECT_FALSE(SegmentIndex::Decode(own, AsBytes(encoded).last(size)).ok()) << size;

  std::string newer = encoded;
  newer[newer.size() - 4] = 3;
  EXPECT_TRUE(Fails(SegmentIndex::Decode(own, AsBytes(newer)), StatusCode::kFailedPrecondition,
                    "format 3"));
}

TEST(CommitRecord, NoticesAnyFlippedByte) {
  const CommitRecord record = {.project = "team",
                               .run = std::string(128, 'r'),
                               .step = 5,
                               .segments = {{{1, 2}, 3, 4, {5, 6}}},
                               .expected_head = Hash{7, 8}};
  const std::string encoded = record.Encode();
  EXPECT_EQ(encoded.size(), CommitRecord::EncodedSize(1));
  EXPECT_EQ(Must(CommitRecord::Decode(AsBytes(encoded))).Encode(), encoded);
  for (size_t at = 0; at < encoded.size(); ++at) {
    std::string flipped = encoded;
    flipped[at] ^= 1;
    EXPECT_TRUE(absl::IsDataLoss(CommitRecord::Decode(AsBytes(flipped)).status())) << at;
  }
}

}  // namespace
}  // namespace tensorkeep::server
