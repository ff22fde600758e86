#include "client/formats/torch/dtypes.h"

#include <algorithm>

namespace tensorkeep::formats::torch {
namespace {

// The stand-ins come last, so that FindByDtype finds the real type first.
constexpr TorchDtype kTorchDtypes[] = {
    {"bool", "BoolStorage", v1::DTYPE_BOOL},
    {"int8", "CharStorage", v1::DTYPE_INT8},
    {"int16", "ShortStorage", v1::DTYPE_INT16},
    {"int32", "IntStorage", v1::DTYPE_INT32},
    {"int64", "LongStorage", v1::DTYPE_INT64},
    {"uint8", "ByteStorage", v1::DTYPE_UINT8},
    {"float16", "HalfStorage", v1::DTYPE_FLOAT16},
    {"bfloat16", "BFloat16Storage", v1::DTYPE_BFLOAT16},
    {"float32", "FloatStorage", v1::DTYPE_FLOAT32},
    {"float64", "DoubleStorage", v1::DTYPE_FLOAT64},
    {"complex64", "ComplexFloatStorage", v1::DTYPE_COMPLEX64},
    {"complex128", "ComplexDoubleStorage", v1::DTYPE_COMPLEX128},
    {"uint16", "", v1::DTYPE_UINT16},
    {"uint32", "", v1::DTYPE_UINT32},
    {"uint64", "", v1::DTYPE_UINT64},
    {"complex32", "", v1::DTYPE_COMPLEX32},
    {"float8_e4m3fn", "", v1::DTYPE_FLOAT8_E4M3FN},
    {"float8_e4m3fnuz", "", v1::DTYPE_FLOAT8_E4M3FNUZ},
    {"float8_e5m2", "", v1::DTYPE_FLOAT8_E5M2},
    {"float8_e5m2fnuz", "", v1::DTYPE_FLOAT8_E5M2FNUZ},
    {"float8_e8m0fnu", "", v1::DTYPE_FLOAT8_E8M0FNU},
    {"float4_e2m1fn_x2", "", v1::DTYPE_FLOAT4_E2M1FN_X2},
    {"qint8", "QInt8Storage", v1::DTYPE_INT8, true},
    {"quint8", "QUInt8Storage", v1::DTYPE_UINT8, true},
    {"qint32", "QInt32Storage", v1::DTYPE_INT32, true},
    {"quint4x2", "QUInt4x2Storage", v1::DTYPE_UINT8, true},
    {"quint2x4", "QUInt2x4Storage", v1::DTYPE_UINT8, true},
    {"bits8", "", v1::DTYPE_UINT8, true},
    {"bits1x8", "", v1::DTYPE_UINT8, true},
    {"bits2x4", "", v1::DTYPE_UINT8, true},
    {"bits4x2", "", v1::DTYPE_UINT8, true},
    {"bits16", "", v1::DTYPE_UINT16, true},
};

template <typename Key>
const TorchDtype* FindTorchDtype(Key key, Key TorchDtype::* field) {
  const TorchDtype* found = std::ranges::find(kTorchDtypes, key, field);
  return found == std::end(kTorchDtypes) ? nullptr : found;
}

}  // namespace

const TorchDtype* FindByName(std::string_view global) {
  constexpr std::string_view kModule = "torch.";
  if (!global.starts_with(kModule)) return nullptr;
  return FindTorchDtype(global.substr(kModule.size()), &TorchDtype::name);
}

const TorchDtype* FindByStorageClass(std::string_view global) {
  // Ignore the module, which may be torch or torch.cuda.
  const std::string_view name = global.substr(global.rfind('.') + 1);
  return name.empty() ? nullptr : FindTorchDtype(name, &TorchDtype::storage_class);
}

const TorchDtype* FindByDtype(v1::Dtype dtype) { return FindTorchDtype(dtype, &TorchDtype::dtype); }

}  // namespace tensorkeep::formats::torch
