#include "client/formats/safetensors/dtypes.h"

#include <algorithm>

namespace tensorkeep::formats::safetensors {
namespace {

// In the order of the reference implementation.
constexpr FileDtype kFileDtypes[] = {
    {"BOOL", v1::DTYPE_BOOL},
    {"F4", v1::DTYPE_FLOAT4_E2M1FN},
    {"F6_E2M3", v1::DTYPE_FLOAT6_E2M3FN},
    {"F6_E3M2", v1::DTYPE_FLOAT6_E3M2FN},
    {"U8", v1::DTYPE_UINT8},
    {"I8", v1::DTYPE_INT8},
    {"F8_E5M2", v1::DTYPE_FLOAT8_E5M2},
    {"F8_E4M3", v1::DTYPE_FLOAT8_E4M3FN},
    {"F8_E8M0", v1::DTYPE_FLOAT8_E8M0FNU},
    {"F8_E4M3FNUZ", v1::DTYPE_FLOAT8_E4M3FNUZ},
    {"F8_E5M2FNUZ", v1::DTYPE_FLOAT8_E5M2FNUZ},
    {"I16", v1::DTYPE_INT16},
    {"U16", v1::DTYPE_UINT16},
    {"F16", v1::DTYPE_FLOAT16},
    {"BF16", v1::DTYPE_BFLOAT16},
    {"I32", v1::DTYPE_INT32},
    {"U32", v1::DTYPE_UINT32},
    {"F32", v1::DTYPE_FLOAT32},
    {"C64", v1::DTYPE_COMPLEX64},
    {"F64", v1::DTYPE_FLOAT64},
    {"I64", v1::DTYPE_INT64},
    {"U64", v1::DTYPE_UINT64},
};

const FileDtype* NullAtEnd(const FileDtype* found) {
  return found == std::end(kFileDtypes) ? nullptr : found;
}

}  // namespace

const FileDtype* FindFileDtype(std::string_view name) {
  return NullAtEnd(std::ranges::find(kFileDtypes, name, &FileDtype::name));
}

const FileDtype* FindFileDtype(v1::Dtype dtype) {
  return NullAtEnd(std::ranges::find(kFileDtypes, dtype, &FileDtype::dtype));
}

}  // namespace tensorkeep::formats::safetensors
