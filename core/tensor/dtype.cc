#include "core/tensor/dtype.h"

#include <cstdlib>
#include <utility>

#include <absl/strings/ascii.h>

#include "core/base/limits.h"
#include "core/base/text.h"

namespace tensorkeep {
namespace {

using Kind = DtypeInfo::Kind;
using Specials = FloatFormat::Specials;

constexpr FloatFormat kBinary16 = {5, 10, 15, Specials::kIeee};
constexpr FloatFormat kBinary32 = {8, 23, 127, Specials::kIeee};
constexpr FloatFormat kBinary64 = {11, 52, 1023, Specials::kIeee};

constexpr std::array<FieldRun, 2> Words(int width, uint8_t count) {
  if (width == 1) return {};
  return {{{0, static_cast<uint8_t>(width), count}}};
}

constexpr DtypeInfo Whole(v1::Dtype dtype, std::string_view name, Kind kind, uint8_t bytes) {
  return {dtype, name, kind, bytes, 1, Words(bytes, 1), std::nullopt};
}

constexpr DtypeInfo Floats(v1::Dtype dtype, std::string_view name, FloatFormat format,
                           uint8_t parts = 1) {
  const Kind kind = parts == 1 ? Kind::kFloat : Kind::kComplex;
  const uint32_t bytes = format.bytes() * parts;
  return {dtype, name, kind, bytes, 1, Words(format.bytes(), parts), format};
}

constexpr DtypeInfo Packed(v1::Dtype dtype, std::string_view name, uint32_t elements,
                           uint32_t bytes) {
  return {dtype, name, Kind::kPacked, bytes, elements, {}, std::nullopt};
}

constexpr DtypeInfo Block(v1::Dtype dtype, std::string_view name, uint32_t elements, uint32_t bytes,
                          FieldRun first = {}, FieldRun second = {}) {
  return {dtype, name, Kind::kBlock, bytes, elements, {first, second}, std::nullopt};
}

// ggml reads these types' code books through byte pointers, so the values depend on the host's byte
// order whatever the file holds.
constexpr DtypeInfo CodeBookBlock(v1::Dtype dtype, std::string_view name, uint32_t bytes) {
  return {dtype, name, Kind::kBlock, bytes, 256, {}, std::nullopt, true};
}

constexpr DtypeInfo kDtypes[] = {
    Whole(v1::DTYPE_BOOL, "bool", Kind::kBool, 1),
    Whole(v1::DTYPE_INT8, "int8", Kind::kSigned, 1),
    Whole(v1::DTYPE_INT16, "int16", Kind::kSigned, 2),
    Whole(v1::DTYPE_INT32, "int32", Kind::kSigned, 4),
    Whole(v1::DTYPE_INT64, "int64", Kind::kSigned, 8),
    Whole(v1::DTYPE_UINT8, "uint8", Kind::kUnsigned, 1),
    Whole(v1::DTYPE_UINT16, "uint16", Kind::kUnsigned, 2),
    Whole(v1::DTYPE_UINT32, "uint32", Kind::kUnsigned, 4),
    Whole(v1::DTYPE_UINT64, "uint64", Kind::kUnsigned, 8),

    Floats(v1::DTYPE_FLOAT16, "float16", kBinary16),
    Floats(v1::DTYPE_BFLOAT16, "bfloat16", {8, 7, 127, Specials::kIeee}),
    Floats(v1::DTYPE_FLOAT32, "float32", kBinary32),
    Floats(v1::DTYPE_FLOAT64, "float64", kBinary64),
    Floats(v1::DTYPE_COMPLEX32, "complex32", kBinary16, 2),
    Floats(v1::DTYPE_COMPLEX64, "complex64", kBinary32, 2),
    Floats(v1::DTYPE_COMPLEX128, "complex128", kBinary64, 2),
    Floats(v1::DTYPE_FLOAT8_E4M3FN, "float8_e4m3fn", {4, 3, 7, Specials::kAllOnesIsNan}),
    Floats(v1::DTYPE_FLOAT8_E4M3FNUZ, "float8_e4m3fnuz", {4, 3, 8, Specials::kNegativeZeroIsNan}),
    Floats(v1::DTYPE_FLOAT8_E5M2, "float8_e5m2", {5, 2, 15, Specials::kIeee}),
    Floats(v1::DTYPE_FLOAT8_E5M2FNUZ, "float8_e5m2fnuz", {5, 2, 16, Specials::kNegativeZeroIsNan}),
    Floats(v1::DTYPE_FLOAT8_E8M0FNU, "float8_e8m0fnu", {8, 0, 127, Specials::kAllOnesIsNan, false}),

    Packed(v1::DTYPE_FLOAT4_E2M1FN, "float4_e2m1fn", 2, 1),
    Packed(v1::DTYPE_INT4, "int4", 2, 1),
    Packed(v1::DTYPE_UINT4, "uint4", 2, 1),
    Packed(v1::DTYPE_INT2, "int2", 4, 1),
    Packed(v1::DTYPE_UINT2, "uint2", 4, 1),
    Packed(v1::DTYPE_FLOAT6_E2M3FN, "float6_e2m3fn", 4, 3),
    Packed(v1::DTYPE_FLOAT6_E3M2FN, "float6_e3m2fn", 4, 3),
    Packed(v1::DTYPE_FLOAT4_E2M1FN_X2, "float4_e2m1fn_x2", 1, 1),

    Whole(v1::DTYPE_STRING, "string", Kind::kBytes, 1),
    Whole(v1::DTYPE_OPAQUE, "opaque", Kind::kBytes, 1),

    Block(v1::DTYPE_Q4_0, "q4_0", 32, 18, {0, 2, 1}),
    Block(v1::DTYPE_Q4_1, "q4_1", 32, 20, {0, 2, 2}),
    // ggml declares the high bits of q5_0 and q5_1 as bytes, but loads them as one native word.
    Block(v1::DTYPE_Q5_0, "q5_0", 32, 22, {0, 2, 1}, {2, 4, 1}),
    Block(v1::DTYPE_Q5_1, "q5_1", 32, 24, {0, 2, 2}, {4, 4, 1}),
    Block(v1::DTYPE_Q8_0, "q8_0", 32, 34, {0, 2, 1}),
    Block(v1::DTYPE_Q8_1, "q8_1", 32, 36, {0, 2, 2}),
    Block(v1::DTYPE_Q2_K, "q2_k", 256, 84, {80, 2, 2}),
    Block(v1::DTYPE_Q3_K, "q3_k", 256, 110, {108, 2, 1}),
    Block(v1::DTYPE_Q4_K, "q4_k", 256, 144, {0, 2, 2}),
    Block(v1::DTYPE_Q5_K, "q5_k", 256, 176, {0, 2, 2}),
    Block(v1::DTYPE_Q6_K, "q6_k", 256, 210, {208, 2, 1}),
    Block(v1::DTYPE_Q8_K, "q8_k", 256, 292, {0, 4, 1}, {260, 2, 16}),
    Block(v1::DTYPE_IQ4_NL, "iq4_nl", 32, 18, {0, 2, 1}),
    Block(v1::DTYPE_IQ4_XS, "iq4_xs", 256, 136, {0, 2, 2}),
    Block(v1::DTYPE_TQ1_0, "tq1_0", 256, 54, {52, 2, 1}),
    Block(v1::DTYPE_TQ2_0, "tq2_0", 256, 66, {64, 2, 1}),
    Block(v1::DTYPE_MXFP4, "mxfp4", 32, 17),
    Block(v1::DTYPE_NVFP4, "nvfp4", 64, 36),
    Block(v1::DTYPE_Q1_0, "q1_0", 128, 18, {0, 2, 1}),
    Block(v1::DTYPE_Q2_0, "q2_0", 64, 18, {0, 2, 1}),
    CodeBookBlock(v1::DTYPE_IQ2_XXS, "iq2_xxs", 66),
    CodeBookBlock(v1::DTYPE_IQ2_XS, "iq2_xs", 74),
    CodeBookBlock(v1::DTYPE_IQ3_XXS, "iq3_xxs", 98),
    CodeBookBlock(v1::DTYPE_IQ1_S, "iq1_s", 50),
    CodeBookBlock(v1::DTYPE_IQ3_S, "iq3_s", 110),
    CodeBookBlock(v1::DTYPE_IQ2_S, "iq2_s", 82),
    CodeBookBlock(v1::DTYPE_IQ1_M, "iq1_m", 56),

};

constexpr auto kDtypesByNumber = [] {
  std::array<const DtypeInfo*, v1::Dtype_ARRAYSIZE> table{};
  for (const DtypeInfo& info : kDtypes) table[info.dtype] = &info;
  return table;
}();

constexpr std::pair<std::string_view, v1::Dtype> kShortForms[] = {
    {"bf16", v1::DTYPE_BFLOAT16},  {"f16", v1::DTYPE_FLOAT16},       {"fp16", v1::DTYPE_FLOAT16},
    {"half", v1::DTYPE_FLOAT16},   {"f32", v1::DTYPE_FLOAT32},       {"fp32", v1::DTYPE_FLOAT32},
    {"float", v1::DTYPE_FLOAT32},  {"f64", v1::DTYPE_FLOAT64},       {"fp64", v1::DTYPE_FLOAT64},
    {"double", v1::DTYPE_FLOAT64}, {"fp8", v1::DTYPE_FLOAT8_E4M3FN},
};

}  // namespace

std::span<const DtypeInfo> AllDtypes() { return kDtypes; }

const DtypeInfo* FindDtype(v1::Dtype dtype) {
  const auto number = static_cast<size_t>(dtype);
  return number < kDtypesByNumber.size() ? kDtypesByNumber[number] : nullptr;
}

const DtypeInfo& InfoOf(v1::Dtype dtype) {
  const DtypeInfo* info = FindDtype(dtype);
  if (info == nullptr) std::abort();
  return *info;
}

StatusOr<v1::Dtype> ParseDtype(std::string_view name) {
  constexpr std::string_view kTorchPrefix = "torch.";
  std::string wanted = absl::AsciiStrToLower({name.data(), name.size()});
  if (wanted.starts_with(kTorchPrefix)) wanted.erase(0, kTorchPrefix.size());
  for (const DtypeInfo& info : kDtypes) {
    if (info.name == wanted) return info.dtype;
  }
  for (const auto& [short_form, dtype] : kShortForms) {
    if (short_form == wanted) return dtype;
  }
  return Invalid("unknown dtype {}; they are spelled as in PyTorch, such as float32 or bfloat16",
                 Quoted(name));
}

uint32_t ChunkBytes(v1::Dtype dtype) { return RoundDown(kMaxChunkBytes, InfoOf(dtype).unit_bytes); }

}  // namespace tensorkeep
