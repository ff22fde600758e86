// Caffe2's names for dtypes and devices.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "client/formats/protobuf/repeated.h"

namespace tensorkeep::formats::caffe2 {

struct DataType {
  uint64_t number;
  std::string_view name;
  v1::Dtype dtype;
  // The TensorProto field that usually holds the values, and how it encodes each number.
  uint64_t field;
  protobuf::Element element;
};

// Each overload returns null if no data type matches.
const DataType* FindDataType(uint64_t number);
const DataType* FindDataType(std::string_view name);
const DataType* FindDataType(v1::Dtype dtype);

// Convert between a serialized DeviceOption and a name such as "cuda:1".
std::string ReadDevice(Reader& reader, protobuf::Span option);
std::string DeviceOptionOf(std::string_view device);

}  // namespace tensorkeep::formats::caffe2
