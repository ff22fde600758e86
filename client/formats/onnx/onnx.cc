#include "client/formats/onnx/onnx.h"

#include "client/formats/foreign.h"
#include "client/formats/onnx/six_bit.h"
#include "client/formats/onnx/tensor.h"
#include "client/formats/uninterpreted.h"
#include "core/base/quantity.h"
#include "core/base/text.h"

namespace tensorkeep::formats::onnx {
namespace {

constexpr uint64_t kRawDataField = 9;

// A model begins with ir_version, followed by any other of its fields.
bool Recognize(std::string_view head) {
  constexpr std::string_view kNextTags = "\x12\x1A\x22\x28\x32\x3A\x42";
  return head.size() > 2 && head[0] == '\x08' && static_cast<uint8_t>(head[1]) < 64 &&
         kNextTags.find(head[2]) != std::string_view::npos && !IsVersionAndMessage(head);
}

// Returns the number under `key` in the tensor's external_data, or nullopt if there is no such key.
StatusOr<std::optional<uint64_t>> ExternalNumber(const Tensor& tensor, const std::string& key) {
  const auto found = tensor.external_data.find(key);
  if (found == tensor.external_data.end()) return std::nullopt;
  if (const std::optional<uint64_t> number = ParseUnsigned(found->second)) return number;
  return Invalid("its external {} is {}, not a whole number", key, Quoted(found->second));
}

Status LocateExternal(const Tensor& tensor, const std::string& path, const InputPtr& file,
                      uint32_t blob, Contents& contents) {
  TK_ASSIGN_OR_RETURN(const auto offset, ExternalNumber(tensor, "offset"));
  TK_ASSIGN_OR_RETURN(const auto length, ExternalNumber(tensor, "length"));
  const uint64_t size = PackedBytes(BlobAt(contents.manifest, blob));
  // Some writers give a length of 0 for "all that it needs".
  if (length.value_or(0) != 0 && length != size)
    return Invalid("it needs {} bytes, but its external length is {}", size, length.value_or(0));
  TK_RETURN_IF_ERROR(Annotate(CheckRoom(*file, offset.value_or(0), size, "it"), Quoted(path)));
  LocatePacked(file, offset.value_or(0), path, blob, contents);
  return OkStatus();
}

Status LocateSixBit(const Tensor& tensor, const DataType& type, uint32_t blob, Contents& contents) {
  const std::vector<protobuf::Run> raw = tensor.fields.Of(kRawDataField);
  if (raw.empty()) return LocateSixBitNumbers(tensor.fields.Of(type.field), blob, contents);
  const v1::Blob& described = BlobAt(contents.manifest, blob);
  if (raw.back().wire != protobuf::Wire::kBytes ||
      raw.back().bytes.size() != PackedBytes(described)) {
    return Invalid("{} needs {} bytes, but the file has {}", Describe(described),
                   PackedBytes(described), raw.back().bytes.size());
  }
  LocatePacked(contents.input, raw.back().bytes.begin, "", blob, contents);
  return OkStatus();
}

Status AddTensor(const Tensor& tensor, const ParseContext& context, Contents& contents) {
  const auto named = [&](const Status& status) {
    return Annotate(status, "tensor " + Quoted(tensor.name));
  };
  const auto location = tensor.external_data.find("location");
  const std::string path = location == tensor.external_data.end() ? "" : location->second;
  const StatusOr<InputPtr> external = tensor.is_external ? context.open_data(path) : InputPtr();
  TK_RETURN_IF_ERROR(named(external.status()));

  const DataType* type = FindDataType(tensor.data_type);
  if (type == nullptr || tensor.is_segment) {
    contents.LeaveUninterpreted(tensor.name,
                                tensor.is_segment ? unread::kSegment : unread::kUnknownType);
    return OkStatus();
  }
  v1::Blob blob = MakeBlob(tensor.name, type->dtype, tensor.dims);
  if (type->dtype == v1::DTYPE_STRING)
    return protobuf::AddStrings(contents, std::move(blob), tensor.fields.Of(type->field));
  TK_ASSIGN_OR_RETURN(const uint32_t index, contents.AddBlob(std::move(blob)));
  if (tensor.is_external) return named(LocateExternal(tensor, path, *external, index, contents));
  if (IsSixBit(type->dtype)) return LocateSixBit(tensor, *type, index, contents);

  Reader reader(*contents.input, "a tensor");
  protobuf::ValueGatherer values(contents, index, type->dtype);
  const std::vector<protobuf::Run> raw = tensor.fields.Of(kRawDataField);
  TK_RETURN_IF_ERROR(raw.empty()
                         ? values.AddNumbers(reader, tensor.fields.Of(type->field), type->element)
                         : values.AddNumbers(reader, {raw.back()}, protobuf::Element::kRaw));
  return values.Finish();
}

Status Parse(const ParseContext& context, Contents& contents) {
  contents.LeaveUninterpreted("", "the graph");
  Reader reader(*contents.input, "the model");
  TK_ASSIGN_OR_RETURN(const ModelSummary summary,
                      ForEachTensor(reader, {0, contents.input->size()}, [&](const Tensor& tensor) {
                        return AddTensor(tensor, context, contents);
                      }));
  // A message that is truncated between two fields is still valid protobuf, so check for the
  // required ones.
  if (!summary.has_graph || (summary.ir_version >= 3 && !summary.has_opset)) {
    return Invalid("the file is cut short, or is no ONNX model: it has no {}",
                   summary.has_graph ? "opset_import" : "graph");
  }
  return OkStatus();
}

}  // namespace

const Format kFormat = {.name = "onnx",
                        .extensions = {".onnx"},
                        .owns_extensions = true,
                        .recognize = Recognize,
                        .parse = Parse};

}  // namespace tensorkeep::formats::onnx
