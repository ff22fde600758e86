#include <numeric>

#include "core/base/hash.h"
#include "core/tensor/byte_order.h"
#include "core/tensor/cast.h"
#include "core/tensor/dtype.h"
#include "core/tensor/nonfinite.h"
#include "tests/support/testing.h"

namespace tensorkeep {
namespace {

std::string ToLittle(v1::Dtype dtype, std::string big) {
  ConvertOrder(dtype, v1::BYTE_ORDER_BIG, v1::BYTE_ORDER_LITTLE, AsMutableBytes(big));
  return big;
}

std::string Ascending(size_t size) {
  std::string bytes(size, '\0');
  std::iota(bytes.begin(), bytes.end(), 0);
  return bytes;
}

std::string AllPatterns(size_t width) {
  std::string little;
  for (uint32_t bits = 0; bits < 1U << (8 * width); ++bits) {
    for (size_t k = 0; k < width; ++k) little += static_cast<char>(bits >> (8 * k));
  }
  return little;
}

std::string CastBytes(v1::Dtype from, const std::string& in, v1::Dtype to) {
  std::string out(in.size() / InfoOf(from).unit_bytes * InfoOf(to).unit_bytes, '\0');
  Cast(from, AsBytes(in), to, AsMutableBytes(out));
  return out;
}

TEST(ByteOrder, KeepsEveryHalfPrecisionPatternSignallingNansIncluded) {
  for (const v1::Dtype dtype : {v1::DTYPE_FLOAT16, v1::DTYPE_BFLOAT16}) {
    EXPECT_TRUE(ToLittle(dtype, ReverseEach(AllPatterns(2), 2)) == AllPatterns(2));
  }
}

TEST(ByteOrder, LeavesTheRealPartFirst) {
  EXPECT_EQ(ToLittle(v1::DTYPE_COMPLEX64, FromHex("3f800000 40000000")),
            FromHex("0000803f 00000040"));
  EXPECT_EQ(ToLittle(v1::DTYPE_COMPLEX32, FromHex("3c00 4000")), FromHex("003c 0040"));
  EXPECT_EQ(ToLittle(v1::DTYPE_COMPLEX128, FromHex("3ff0000000000000 4000000000000000")),
            FromHex("000000000000f03f 0000000000000040"));
}

TEST(ByteOrder, MovesOnlyTheScalesOfQuantizedBlocks) {
  std::string q4_k = Ascending(288);
  for (const size_t at : {0, 2, 144, 146}) std::swap(q4_k[at], q4_k[at + 1]);
  EXPECT_EQ(ToLittle(v1::DTYPE_Q4_K, Ascending(288)), q4_k);

  std::string q6_k = Ascending(210);
  std::swap(q6_k[208], q6_k[209]);
  EXPECT_EQ(ToLittle(v1::DTYPE_Q6_K, Ascending(210)), q6_k);
  EXPECT_EQ(ToLittle(v1::DTYPE_Q5_0, Ascending(22)).substr(0, 8), FromHex("0100 05040302 0607"));
}

TEST(ByteOrder, LeavesBytesAndPackedValuesAlone) {
  for (const v1::Dtype dtype : {v1::DTYPE_INT4, v1::DTYPE_FLOAT6_E2M3FN, v1::DTYPE_FLOAT8_E5M2,
                                v1::DTYPE_BOOL, v1::DTYPE_STRING}) {
    EXPECT_EQ(ToLittle(dtype, Ascending(24)), Ascending(24));
  }
}

TEST(Dtypes, TheTableCoversTheContract) {
  for (int number = 1; number <= v1::Dtype_MAX; ++number) {
    const DtypeInfo* info = FindDtype(static_cast<v1::Dtype>(number));
    ASSERT_EQ(info != nullptr, v1::Dtype_IsValid(number)) << number;
    if (info == nullptr) continue;
    EXPECT_EQ(Must(ParseDtype(v1::Dtype_Name(info->dtype).substr(6))), number);
    for (const FieldRun& run : info->fields)
      EXPECT_LE(run.offset + run.width * run.count, info->unit_bytes);
  }
}

TEST(NonFinite, CountsWhatEachFormatDefines) {
  const auto count = [](v1::Dtype dtype, const std::string& values) {
    return CountNonFinite(dtype, AsBytes(values));
  };
  EXPECT_EQ(count(v1::DTYPE_FLOAT16, AllPatterns(2)), (NonFinite{2046, 2}));
  EXPECT_EQ(count(v1::DTYPE_BFLOAT16, AllPatterns(2)), (NonFinite{254, 2}));
  EXPECT_EQ(count(v1::DTYPE_FLOAT8_E5M2, AllPatterns(1)), (NonFinite{6, 2}));
  EXPECT_EQ(count(v1::DTYPE_FLOAT8_E4M3FN, AllPatterns(1)), (NonFinite{2, 0}));
  EXPECT_EQ(count(v1::DTYPE_FLOAT8_E4M3FNUZ, FromHex("80 80 ff 7f 00")), (NonFinite{2, 0}));
  EXPECT_EQ(count(v1::DTYPE_FLOAT8_E8M0FNU, FromHex("ff 7f fe")), (NonFinite{1, 0}));
  EXPECT_EQ(count(v1::DTYPE_COMPLEX64, FromHex("0100807f 000080ff ffff7f7f 7f800000")),
            (NonFinite{1, 1}));
  EXPECT_EQ(count(v1::DTYPE_FLOAT64, FromHex("010000000000f07f 000000000000f0ff ffffffffffffef7f")),
            (NonFinite{1, 1}));
  EXPECT_EQ(count(v1::DTYPE_INT16, AllPatterns(2)), NonFinite());
}

// tests/e2e/test_casts.py compares every cast with PyTorch's.
TEST(Cast, RoundsAtTheEdgesOfFloat16) {
  // 1, 65504, 65520 (a tie, to Inf), 2^-24, 2^-25 (a tie, to 0), 1.5 * 2^-25, and -0.
  const std::string floats =
      ReverseEach(FromHex("3f800000 477fe000 477ff000 33800000 33000000 33400000 80000000"), 4);
  EXPECT_EQ(ReverseEach(CastBytes(v1::DTYPE_FLOAT32, floats, v1::DTYPE_FLOAT16), 2),
            FromHex("3c00 7bff 7c00 0001 0000 0001 8000"));
}

TEST(Cast, WideningAndNarrowingAgainKeepsEveryNumber) {
  for (const DtypeInfo& info : AllDtypes()) {
    if (!IsCastable(info.dtype) || info.unit_bytes > 2) continue;
    const std::string all = AllPatterns(info.unit_bytes);
    const std::string again =
        CastBytes(v1::DTYPE_FLOAT64, CastBytes(info.dtype, all, v1::DTYPE_FLOAT64), info.dtype);
    for (size_t at = 0; at < all.size(); at += info.unit_bytes) {
      const auto is_nan = [&](const std::string& values) {
        return CountNonFinite(info.dtype, AsBytes(values).subspan(at, info.unit_bytes)).nan == 1;
      };
      ASSERT_TRUE(is_nan(all)
                      ? is_nan(again)
                      : all.substr(at, info.unit_bytes) == again.substr(at, info.unit_bytes))
          << info.name << " " << at;
    }
  }
}

// From Python's xxhash. Inputs of over 240 bytes take the vector code.
TEST(Hash, MatchesTheReference) {
  EXPECT_EQ(HashOf(Bytes()).Hex(), "99aa06d3014798d86001c324468d497f");
  EXPECT_EQ(HashOf(AsBytes(Ascending(241))).Hex(), "1da1cb61bcb8a2a102e8cd95421c6d02");
  const std::string long_input = Ascending(100'000);
  EXPECT_EQ(HashOf(AsBytes(long_input)).Encode(), FromHex("077f8d86a61f4d7439cf9d035d60ad58"));
}

TEST(Hash, FillingInPartsGivesTheHashOfTheWhole) {
  const std::string source = RandomBytes(kMiB + 5, 1);
  std::string filled(source.size(), '\0');
  const MutableBytes room = std::as_writable_bytes(std::span(filled));
  const std::vector<MutableBytes> places = {room.first(777), {}, room.subspan(777)};
  Bytes rest = AsBytes(source);
  const auto copy_next = [&](MutableBytes next) {
    CopyBytes(rest.first(next.size()), next);
    rest = rest.subspan(next.size());
    return OkStatus();
  };
  EXPECT_EQ(Must(FillAndHash(places, copy_next)), HashOf(AsBytes(source)));
  EXPECT_TRUE(filled == source);
  EXPECT_TRUE(IsRefused(FillAndHash(places, [](MutableBytes) { return Invalid("no"); }), "no"));
}

}  // namespace
}  // namespace tensorkeep
