#include "client/formats/caffe2/dtypes.h"

#include <algorithm>

#include "core/base/quantity.h"

namespace tensorkeep::formats::caffe2 {
namespace {

using protobuf::Element;

constexpr DataType kDataTypes[] = {
    {1, "FLOAT", v1::DTYPE_FLOAT32, 3, Element::kFloat},
    {2, "INT32", v1::DTYPE_INT32, 4, Element::kVarint},
    {4, "STRING", v1::DTYPE_STRING, 6, Element::kRaw},
    {5, "BOOL", v1::DTYPE_BOOL, 4, Element::kVarint},
    {6, "UINT8", v1::DTYPE_UINT8, 4, Element::kVarint},
    {7, "INT8", v1::DTYPE_INT8, 4, Element::kVarint},
    {8, "UINT16", v1::DTYPE_UINT16, 4, Element::kVarint},
    {9, "INT16", v1::DTYPE_INT16, 4, Element::kVarint},
    {10, "INT64", v1::DTYPE_INT64, 10, Element::kVarint},
    {12, "FLOAT16", v1::DTYPE_FLOAT16, 4, Element::kVarint},
    {13, "DOUBLE", v1::DTYPE_FLOAT64, 9, Element::kDouble},
    // BYTE is obsolete. It comes last so that a lookup by dtype finds UINT8.
    {3, "BYTE", v1::DTYPE_UINT8, 5, Element::kRaw},
};

// Indexed by DeviceTypeProto.
constexpr std::string_view kDeviceTypes[] = {"cpu",    "cuda",  "mkldnn", "opengl",
                                             "opencl", "ideep", "hip"};

template <typename Key>
const DataType* FindBy(Key key, Key DataType::* field) {
  const DataType* found = std::ranges::find(kDataTypes, key, field);
  return found == std::end(kDataTypes) ? nullptr : found;
}

}  // namespace

const DataType* FindDataType(uint64_t number) { return FindBy(number, &DataType::number); }
const DataType* FindDataType(std::string_view name) { return FindBy(name, &DataType::name); }
const DataType* FindDataType(v1::Dtype dtype) { return FindBy(dtype, &DataType::dtype); }

std::string ReadDevice(Reader& reader, protobuf::Span option) {
  uint64_t type = 0;
  uint64_t index = 0;
  protobuf::ForEachField(reader, option, [&](const protobuf::Field& field) {
    if (field.IsVarint(1)) type = field.value;
    if (field.IsVarint(2)) index = field.value;
  }).IgnoreError();
  if (type == 0) return "cpu";
  return type < std::size(kDeviceTypes) ? fmt::format("{}:{}", kDeviceTypes[type], index) : "";
}

std::string DeviceOptionOf(std::string_view device) {
  const size_t colon = std::min(device.find(':'), device.size());
  const auto* type = std::ranges::find(kDeviceTypes, device.substr(0, colon));
  if (type == std::end(kDeviceTypes) || *type == "cpu") return protobuf::VarintField(1, 0);
  return protobuf::VarintField(1, type - kDeviceTypes) +
         protobuf::VarintField(
             2, ParseUnsigned(device.substr(std::min(colon + 1, device.size()))).value_or(0));
}

}  // namespace tensorkeep::formats::caffe2
