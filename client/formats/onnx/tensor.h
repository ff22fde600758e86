// Finding the TensorProtos of an ONNX model, wherever they are.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include <absl/functional/function_ref.h>

#include "client/formats/protobuf/repeated.h"

namespace tensorkeep::formats::onnx {

struct DataType {
  uint64_t number;
  v1::Dtype dtype;
  // The TensorProto field that holds values of this type, and how it encodes each number.
  uint64_t field;
  protobuf::Element element;
};

// Returns null for an unknown number.
const DataType* FindDataType(uint64_t number);

struct Tensor {
  // An initializer's own name, or one from the node that holds it.
  std::string name;
  bool is_initializer = false;
  uint64_t data_type = 0;
  std::vector<uint64_t> dims;
  // The first 128 values of int64_data.
  std::vector<uint64_t> integers;
  bool is_segment = false;
  bool is_external = false;
  std::map<std::string, std::string> external_data;
  protobuf::Runs fields;
};

struct ModelSummary {
  uint64_t ir_version = 0;
  bool has_graph = false;
  bool has_nodes = false;
  bool has_opset = false;
};

StatusOr<ModelSummary> ForEachTensor(Reader& reader, protobuf::Span model,
                                     absl::FunctionRef<Status(const Tensor&)> visit);

}  // namespace tensorkeep::formats::onnx
