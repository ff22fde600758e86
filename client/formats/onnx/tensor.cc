#include "client/formats/onnx/tensor.h"

#include <algorithm>

#include "core/base/limits.h"

namespace tensorkeep::formats::onnx {
namespace {

using protobuf::Element;
using protobuf::Field;
using protobuf::Span;

constexpr DataType kDataTypes[] = {
    {1, v1::DTYPE_FLOAT32, 4, Element::kFloat},
    {2, v1::DTYPE_UINT8, 5, Element::kVarint},
    {3, v1::DTYPE_INT8, 5, Element::kVarint},
    {4, v1::DTYPE_UINT16, 5, Element::kVarint},
    {5, v1::DTYPE_INT16, 5, Element::kVarint},
    {6, v1::DTYPE_INT32, 5, Element::kVarint},
    {7, v1::DTYPE_INT64, 7, Element::kVarint},
    {8, v1::DTYPE_STRING, 6, Element::kRaw},
    {9, v1::DTYPE_BOOL, 5, Element::kVarint},
    {10, v1::DTYPE_FLOAT16, 5, Element::kVarint},
    {11, v1::DTYPE_FLOAT64, 10, Element::kDouble},
    {12, v1::DTYPE_UINT32, 11, Element::kVarint},
    {13, v1::DTYPE_UINT64, 11, Element::kVarint},
    {14, v1::DTYPE_COMPLEX64, 4, Element::kFloat},
    {15, v1::DTYPE_COMPLEX128, 10, Element::kDouble},
    {16, v1::DTYPE_BFLOAT16, 5, Element::kVarint},
    {17, v1::DTYPE_FLOAT8_E4M3FN, 5, Element::kVarint},
    {18, v1::DTYPE_FLOAT8_E4M3FNUZ, 5, Element::kVarint},
    {19, v1::DTYPE_FLOAT8_E5M2, 5, Element::kVarint},
    {20, v1::DTYPE_FLOAT8_E5M2FNUZ, 5, Element::kVarint},
    {21, v1::DTYPE_UINT4, 5, Element::kVarint},
    {22, v1::DTYPE_INT4, 5, Element::kVarint},
    {23, v1::DTYPE_FLOAT4_E2M1FN, 5, Element::kVarint},
    {24, v1::DTYPE_FLOAT8_E8M0FNU, 5, Element::kVarint},
    {25, v1::DTYPE_UINT2, 5, Element::kVarint},
    {26, v1::DTYPE_INT2, 5, Element::kVarint},
    {27, v1::DTYPE_FLOAT6_E2M3FN, 5, Element::kVarint},
    {28, v1::DTYPE_FLOAT6_E3M2FN, 5, Element::kVarint},
};

// Walks a model and visits its tensors. Trailing comments name the fields of onnx.proto. Errors
// accumulate in the reader.
class ModelWalker {
 public:
  ModelWalker(Reader& reader, absl::FunctionRef<Status(const Tensor&)> visit)
      : reader_(reader), visit_(visit) {}

  ModelSummary Model(Span model) {
    Each(model, [&](const Field& field) {
      if (field.IsVarint(1)) summary_.ir_version = field.value;
      summary_.has_opset |= field.IsBytes(8);
      if (field.IsBytes(7)) {
        summary_.has_graph = true;
        Graph(field.body, 0);
      } else if (field.IsBytes(20)) {  // training_info: initialization, algorithm
        Each(field.body, [&](const Field& inner) {
          if (inner.IsBytes(1) || inner.IsBytes(2)) Graph(inner.body, 0);
        });
      } else if (field.IsBytes(25)) {  // functions: node
        Each(field.body, [&](const Field& inner) {
          if (inner.IsBytes(7)) Node(inner.body, 0);
        });
      }
    });
    return summary_;
  }

 private:
  void Each(Span message, absl::FunctionRef<void(const Field&)> visit) {
    protobuf::ForEachField(reader_, message, visit).IgnoreError();
  }

  std::string FirstName(Span message, uint64_t number) {
    std::optional<Span> found;
    Each(message, [&](const Field& field) {
      if (field.IsBytes(number) && !found) found = field.body;
    });
    return protobuf::ReadName(reader_, found.value_or(Span()));
  }

  void Graph(Span graph, uint64_t depth) {
    if (depth == kMaxStateDepth)
      reader_.Fail(Invalid("its graphs nest deeper than the limit of {}", kMaxStateDepth));
    Each(graph, [&](const Field& field) {
      if (field.IsBytes(1)) Node(field.body, depth);
      if (field.IsBytes(5)) Visit(field.body, FirstName(field.body, 8), /*is_initializer=*/true);
      if (field.IsBytes(15)) Sparse(field.body, "");
    });
  }

  void Node(Span node, uint64_t depth) {
    summary_.has_nodes = true;
    const std::string output = FirstName(node, 2);
    const bool is_constant = FirstName(node, 4) == "Constant";
    Each(node, [&](const Field& attribute) {
      if (!attribute.IsBytes(5)) return;
      const std::string name = is_constant ? output : output + "." + FirstName(attribute.body, 1);
      Each(attribute.body, [&](const Field& field) {
        if (field.IsBytes(5) || field.IsBytes(10)) Visit(field.body, name);  // t, tensors
        if (field.IsBytes(6) || field.IsBytes(11)) Graph(field.body, depth + 1);
        if (field.IsBytes(22) || field.IsBytes(23)) Sparse(field.body, name);
      });
    });
  }

  void Sparse(Span sparse, std::string name) {
    Each(sparse, [&](const Field& field) {
      if (field.IsBytes(1) && name.empty()) name = FirstName(field.body, 8);
      if (field.IsBytes(1)) Visit(field.body, name + ".values");
      if (field.IsBytes(2)) Visit(field.body, name + ".indices");
    });
  }

  void Visit(Span message, std::string name, bool is_initializer = false) {
    Tensor tensor = {std::move(name), is_initializer};
    Each(message, [&](const Field& field) {
      if (field.number == 1) protobuf::ReadIntegers(reader_, field, tensor.dims);
      if (field.IsVarint(2)) tensor.data_type = field.value;
      if (field.number == 7) protobuf::ReadIntegers(reader_, field, tensor.integers);
      if (field.IsBytes(13))
        tensor.external_data[FirstName(field.body, 1)] = FirstName(field.body, 2);
      if (field.IsVarint(14)) tensor.is_external = field.value == 1;
      tensor.is_segment |= field.IsBytes(3);
      tensor.fields.Add(field);
    });
    if (reader_.ok()) reader_.Fail(visit_(tensor));
  }

  Reader& reader_;
  const absl::FunctionRef<Status(const Tensor&)> visit_;
  ModelSummary summary_;
};

}  // namespace

const DataType* FindDataType(uint64_t number) {
  const DataType* found = std::ranges::find(kDataTypes, number, &DataType::number);
  return found == std::end(kDataTypes) ? nullptr : found;
}

StatusOr<ModelSummary> ForEachTensor(Reader& reader, Span model,
                                     absl::FunctionRef<Status(const Tensor&)> visit) {
  const ModelSummary summary = ModelWalker(reader, visit).Model(model);
  TK_RETURN_IF_ERROR(reader.status());
  return summary;
}

}  // namespace tensorkeep::formats::onnx
