#include "core/manifest/manifest.h"

#include <google/protobuf/text_format.h>

#include "core/base/limits.h"
#include "core/manifest/check.h"
#include "core/manifest/splitting.h"
#include "core/manifest/state.h"
#include "tests/support/testing.h"

namespace tensorkeep {
namespace {

v1::Manifest ManifestOf(const std::string& text) {
  v1::Manifest manifest;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &manifest)) << text;
  return manifest;
}

TEST(ManifestCheck, EachWayToBeMalformedHasItsOwnError) {
  const std::string w = "blobs { name: 'w' dtype: DTYPE_FLOAT32 shape: [4, 6] } ";
  const std::string halves =
      "shards { offset: [0, 0] shape: [2, 6] } shards { offset: [2, 0] shape: [2, 6] } ";
  const std::pair<std::string, const char*> cases[] = {
      {"blobs { name: 'w' }", "tensor \"w\": unknown dtype 0"},
      {"blobs { dtype: 77 }", "unknown dtype 77"},
      {"blobs { dtype: DTYPE_INT8 shape: [4294967296, 4294967296] }", "overflows"},
      {"blobs { dtype: DTYPE_INT8 shape: [0, 4294967296, 4294967296] }", "overflows"},
      {"blobs { dtype: DTYPE_INT8 shape: 70368744177665 }", "limit of 64 TiB"},
      {"blobs { dtype: DTYPE_INT8 shape: 70368744177664 } blobs { name: 'b' dtype: DTYPE_INT8 }",
       "exceeds the limit of 64 TiB"},
      {"blobs { dtype: DTYPE_Q4_0 shape: [32, 31] }", "whole blocks of 32"},
      {"blobs { dtype: DTYPE_STRING shape: 3 size: 23 }", "cannot be 3 strings"},
      {"blobs { dtype: DTYPE_OPAQUE shape: 3 }", "a size, not a shape"},
      {"blobs { dtype: DTYPE_INT32 stored_dtype: DTYPE_BFLOAT16 }", "only float32"},
      {"blobs { dtype: DTYPE_INT8 name: '" + std::string(1025, 'n') + "' }", "the limit is 1024"},
      {w + w, "two blobs are named \"w\""},
      {w + "shards { blob: 1 }", "blob 1, which does not exist"},
      {w + "shards { offset: 0 shape: 4 }", "needs 2 offsets"},
      {w + "shards { offset: [18446744073709551615, 0] shape: [5, 6] }", "reaches outside"},
      {w + "shards { offset: [0, 0] shape: [4, 6] writer: 4096 }", "4096 writers"},
      {w + "shards { offset: [0, 0] shape: [3, 6] }", "tensor \"w\": the shards leave a gap"},
      {w + halves + "shards { offset: [1, 1] shape: [1, 1] }", "overlap"},
      {"blobs { dtype: DTYPE_INT4 shape: 6 } shards { offset: 0 shape: 3 } shards { offset: 3 "
       "shape: 3 }",
       "cuts through a group"},
      {w + "views { name: 'v' dtype: DTYPE_FLOAT32 offset: 1 shape: [6, 4] strides: [1, 6] }",
       "reaches past the 24 elements"},
      {w + "views { name: 'v' dtype: DTYPE_FLOAT32 shape: 3 strides: 9223372036854775808 }",
       "reaches past"},
      {w + "views { name: 'v' dtype: DTYPE_FLOAT32 shape: [8388608, 8388608] strides: [0, 0] }",
       "64 TiB"},
      {w + halves + "views { name: 'v' dtype: DTYPE_FLOAT32 shape: 6 }", "plain alias"},
      {w + "views { name: 'v' dtype: DTYPE_FLOAT32 shape: 6 conj: true }", "no conjugate"},
      {w + "views { name: 'w' dtype: DTYPE_FLOAT32 shape: 6 }", "two blobs are named"},
      {"state { list: 2 } state {}", "ends inside a container"},
      {"state { map: 9223372036854775808 }", "ends inside a container"},
      {"state {} state {}", "follow the end"},
      {"state { blob: 0 }", "there is no blob 0"},
      {"files { path: '../x' }", "must be relative"},
      {"files { path: '/etc/x' }", "must be relative"},
      {"folder: true files { path: 'a' } files { path: 'a/b' }", "which is a file"},
      {"files { path: 'a' directory: true }", "must be a folder"},
      {w + "files { path: 'a' } file_ranges { size: 96 }", "no byte order"},
      {w + "files { path: 'a' } file_ranges { size: 100 byte_order: BYTE_ORDER_BIG }",
       "reach past the 96"},
  };
  for (const auto& [text, message] : cases)
    EXPECT_TRUE(IsRefused(CheckManifest(ManifestOf(text)), message)) << text;
  EXPECT_OK(CheckManifest(
      ManifestOf(w + halves + "views { name: 'v' dtype: DTYPE_FLOAT32 shape: [4, 6] }")));
}

TEST(ManifestCheck, RankAndDepthMayReachTheirLimitsAndNoFurther) {
  v1::Manifest manifest = ManifestOf("blobs { dtype: DTYPE_INT8 }");
  State state;
  for (uint64_t i = 0; i < kMaxRank; ++i) manifest.mutable_blobs(0)->add_shape(1);
  for (uint64_t depth = 1; depth < kMaxStateDepth; ++depth) state = State::List({state});
  state.StoreIn(manifest);
  EXPECT_OK(CheckManifest(manifest));

  State::List({state}).StoreIn(manifest);
  EXPECT_TRUE(IsRefused(CheckManifest(manifest), "deeper than the limit of 64"));
  manifest.mutable_blobs(0)->add_shape(1);
  EXPECT_TRUE(IsRefused(CheckManifest(manifest), "the rank is 33"));
}

TEST(Units, PackedValuesThatRunAcrossRowsAreOneDimension) {
  const v1::Blob blob = ManifestOf("blobs { dtype: DTYPE_INT4 shape: [5, 5] }").blobs(0);
  EXPECT_EQ(BlobBytes(blob), 13);
  EXPECT_EQ(Must(UnitsOf(blob, {{2, 0}, {3, 5}})), (Box{{5}, {8}}));
  EXPECT_TRUE(IsRefused(UnitsOf(blob, {{1, 0}, {1, 5}}), "cuts through"));
  EXPECT_TRUE(IsRefused(UnitsOf(blob, {{0, 0}, {2, 2}}), "cuts through"));
}

TEST(ManifestParts, ALargeManifestTravelsInSmallMessages) {
  v1::Manifest manifest = ManifestOf("folder: true files { path: 'a' } state { int_value: -1 }");
  for (int i = 0; i < 6000; ++i)
    manifest.add_blobs()->set_name(std::to_string(i) + std::string(1000, 'n'));
  ManifestJoiner joiner;
  ASSERT_OK(SplitManifest(manifest, [&](const v1::Manifest& part) {
    EXPECT_LT(part.ByteSizeLong(), 2 * kMiB);
    return joiner.Add(part);
  }));
  EXPECT_TRUE(joiner.Take().SerializeAsString() == manifest.SerializeAsString());
}

}  // namespace
}  // namespace tensorkeep
