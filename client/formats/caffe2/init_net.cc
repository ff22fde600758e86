#include <algorithm>
#include <map>

#include "client/formats/caffe2/caffe2.h"
#include "client/formats/caffe2/dtypes.h"
#include "client/formats/uninterpreted.h"
#include "core/base/text.h"

namespace tensorkeep::formats::caffe2 {
namespace {

using protobuf::Field;
using protobuf::Span;

// Fields of an Argument.
constexpr uint64_t kInt = 3;
constexpr uint64_t kBytes = 4;
constexpr uint64_t kFloats = 5;
constexpr uint64_t kInts = 6;
constexpr uint64_t kStrings = 7;

// An operator that makes a tensor from its arguments "shape" and "values".
struct GivenFill {
  std::string_view type;
  v1::Dtype dtype;
  // The Argument field that holds "values", or zero for the dtype's usual field.
  uint64_t field = 0;
};

constexpr GivenFill kGivenFills[] = {
    {"GivenTensorFill", v1::DTYPE_FLOAT32},
    {"GivenTensorDoubleFill", v1::DTYPE_FLOAT64},
    {"GivenTensorIntFill", v1::DTYPE_INT32},
    {"GivenTensorInt64Fill", v1::DTYPE_INT64},
    {"GivenTensorInt16Fill", v1::DTYPE_INT16},
    {"GivenTensorBoolFill", v1::DTYPE_BOOL},
    {"GivenTensorStringFill", v1::DTYPE_STRING},
    {"GivenTensorByteStringToUInt8Fill", v1::DTYPE_UINT8, kStrings},
    {"Int8GivenTensorFill", v1::DTYPE_UINT8, kBytes},
    {"Int8GivenIntTensorFill", v1::DTYPE_INT32},
};

// A net begins with its name or its first operator.
bool RecognizeNet(std::string_view head) {
  return (head.starts_with('\x0A') || head.starts_with('\x12')) &&
         head.find("Fill*") != std::string_view::npos;  // "*" is the protobuf tag of an argument.
}

struct Argument {
  std::vector<uint64_t> integers;
  protobuf::Runs fields;
};

struct Operator {
  std::string type;
  std::optional<std::string> output;
  std::string device;
  std::map<std::string, Argument> arguments;
};

void ReadArgument(Reader& reader, Span message, Operator& op) {
  std::string name;
  Argument argument;
  protobuf::ForEachField(reader, message, [&](const Field& field) {
    if (field.IsBytes(1)) name = protobuf::ReadName(reader, field.body);
    if (field.number == kInt || field.number == kInts)
      protobuf::ReadIntegers(reader, field, argument.integers);
    argument.fields.Add(field);
  }).IgnoreError();
  op.arguments[name] = std::move(argument);
}

Status AddFill(const GivenFill& fill, Operator& op, Contents& contents) {
  const std::string name = op.output.value_or("");
  v1::Dtype dtype = fill.dtype;
  if (const std::vector<uint64_t>& chosen = op.arguments["dtype"].integers;
      fill.type == "GivenTensorFill" && !chosen.empty()) {
    const DataType* type = FindDataType(chosen[0]);
    if (type == nullptr)
      return Invalid("tensor {} has the unknown dtype {}", Quoted(name), chosen[0]);
    dtype = type->dtype;
  }
  if (fill.type.starts_with("Int8")) contents.LeaveUninterpreted(name, "its scale and zero point");
  v1::Blob blob = MakeBlob(name, dtype, op.arguments["shape"].integers);
  blob.set_device(op.device);
  const protobuf::Runs& given = op.arguments["values"].fields;
  if (dtype == v1::DTYPE_STRING)
    return protobuf::AddStrings(contents, std::move(blob), given.Of(kStrings));

  // An argument has no field for doubles, so float64 values are stored as floats.
  const bool floats = dtype == v1::DTYPE_FLOAT32 || dtype == v1::DTYPE_FLOAT64;
  TK_ASSIGN_OR_RETURN(const uint32_t index, contents.AddBlob(std::move(blob)));
  Reader reader(*contents.input, "a tensor");
  protobuf::ValueGatherer values(contents, index, floats ? v1::DTYPE_FLOAT32 : dtype);
  using enum protobuf::Element;
  TK_RETURN_IF_ERROR(fill.field != 0 ? values.AddNumbers(reader, given.Of(fill.field), kRaw)
                     : floats        ? values.AddNumbers(reader, given.Of(kFloats), kFloat)
                                     : values.AddNumbers(reader, given.Of(kInts), kVarint));
  return values.Finish();
}

Status AddOperator(Reader& reader, Span message, const std::string& net_device,
                   Contents& contents) {
  Operator op = {.device = net_device};
  TK_RETURN_IF_ERROR(protobuf::ForEachField(reader, message, [&](const Field& field) {
    if (field.IsBytes(2) && !op.output) op.output = protobuf::ReadName(reader, field.body);
    if (field.IsBytes(4)) op.type = protobuf::ReadName(reader, field.body);
    if (field.IsBytes(5)) ReadArgument(reader, field.body, op);
    if (field.IsBytes(6)) op.device = ReadDevice(reader, field.body);
  }));
  const GivenFill* fill = std::ranges::find(kGivenFills, op.type, &GivenFill::type);
  if (fill != std::end(kGivenFills)) return AddFill(*fill, op, contents);
  contents.LeaveUninterpreted(op.output.value_or(""), std::string(unread::kResultOf) + op.type);
  return OkStatus();
}

Status ParseNet(const ParseContext& /*context*/, Contents& contents) {
  Reader reader(*contents.input, "the net");
  const Span net = {0, contents.input->size()};
  std::string device;
  TK_RETURN_IF_ERROR(protobuf::ForEachField(reader, net, [&](const Field& field) {
    if (field.IsBytes(5)) device = ReadDevice(reader, field.body);
  }));
  TK_RETURN_IF_ERROR(protobuf::ForEachField(reader, net, [&](const Field& field) {
    if (field.IsBytes(2)) reader.Fail(AddOperator(reader, field.body, device, contents));
  }));
  if (!contents.locations.empty()) return OkStatus();
  return Invalid(
      "the file is cut short, or is no Caffe2 init net: no operator in it gives a tensor");
}

}  // namespace

const Format kInitNet = {
    .name = "caffe2-net", .extensions = {".pb"}, .recognize = RecognizeNet, .parse = ParseNet};

}  // namespace tensorkeep::formats::caffe2
