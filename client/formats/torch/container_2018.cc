// The record container of 2018. A header, records and a footer each begin with two 64-bit numbers
// in the writer's order, padded to 64 bytes. A record's key is its offset. The last record is an
// ONNX model whose tensors hold descriptors in place of values or, in version 2, model.json.
#include <algorithm>

#include "client/formats/onnx/tensor.h"
#include "client/formats/torch/model_json.h"
#include "client/formats/torch/torch.h"
#include "core/base/quantity.h"
#include "core/base/text.h"
#include "core/tensor/dtype.h"

namespace tensorkeep::formats::torch {
namespace {

constexpr uint64_t kFrameBytes = 64;
constexpr uint64_t kRecordTag = 1;
constexpr uint64_t kFooterTag = 2;

bool RecognizeContainer(std::string_view head) {
  return StartsLike(head, "PYTORCH1") || StartsLike(head, "1HCROTYP");
}

class Container {
 public:
  explicit Container(Contents& contents)
      : contents_(contents), reader_(*contents.input, "a record") {}

  Status Read() {
    order_ = reader_.Text(8) == "1HCROTYP" ? v1::BYTE_ORDER_BIG : v1::BYTE_ORDER_LITTLE;
    contents_.file.set_byte_order(order_);
    const uint64_t version = reader_.Number(8, order_);
    const uint64_t size = contents_.input->size();
    reader_.Seek(SaturatingSub(size, kFrameBytes));
    if (size % kFrameBytes != 0 || size == kFrameBytes || reader_.Number(8, order_) != kFooterTag)
      return Invalid(
          "the file is cut short: a PYTORCH1 container ends with a footer, and this has none");
    TK_ASSIGN_OR_RETURN(const protobuf::Span last, FindRecord(reader_.Number(8, order_)));

    if (version == 1) {
      TK_RETURN_IF_ERROR(ReadModel(last));
    } else if (version == 2 && last.size() <= kMaxModelJsonBytes) {
      contents_.LeaveUninterpreted("", "the TorchScript methods");
      TK_ASSIGN_OR_RETURN(const std::string text,
                          ReadUpTo(*contents_.input, last.begin, last.size()));
      TK_RETURN_IF_ERROR(ReadModelJson(text, table_));
    } else {
      return Invalid("it is a PYTORCH1 container of the unknown version {}", version);
    }
    TK_RETURN_IF_ERROR(LocateStorages());
    return table_.Finish(contents_);
  }

 private:
  StatusOr<protobuf::Span> FindRecord(uint64_t key) {
    reader_.Seek(key);
    if (key % kFrameBytes != 0 || reader_.Number(8, order_) != kRecordTag)
      return Invalid("the file is damaged or cut short: no record begins at byte {}", key);
    const uint64_t size = reader_.Number(8, order_);
    TK_RETURN_IF_ERROR(CheckRoom(*contents_.input, key + kFrameBytes, size, "a record"));
    return protobuf::Span{key + kFrameBytes, key + kFrameBytes + size};
  }

  Status ReadModel(protobuf::Span model) {
    uint64_t constants = 0;
    TK_ASSIGN_OR_RETURN(const onnx::ModelSummary summary,
                        onnx::ForEachTensor(reader_, model, [&](const onnx::Tensor& tensor) {
                          return AddTensor(tensor, tensor.is_initializer
                                                       ? tensor.name
                                                       : fmt::format("CONSTANTS.c{}", constants++));
                        }));
    if (summary.has_nodes) contents_.LeaveUninterpreted("", "the TorchScript methods");
    return OkStatus();
  }

  // The tensor's int64_data is a descriptor: is_buffer and requires_grad (for a parameter only),
  // then the storage's key, the offset and the strides.
  Status AddTensor(const onnx::Tensor& tensor, const std::string& name) {
    const std::vector<uint64_t>& descriptor = tensor.integers;
    const size_t flags = tensor.is_initializer ? 2 : 0;
    const onnx::DataType* type = onnx::FindDataType(tensor.data_type);
    if (descriptor.size() != flags + 2 + tensor.dims.size() || type == nullptr ||
        InfoOf(type->dtype).unit_elements != 1 || type->dtype == v1::DTYPE_STRING) {
      return Invalid("tensor {} has an unknown type, or no descriptor of its storage",
                     Quoted(name));
    }
    v1::View view;
    view.set_name(name);
    view.set_dtype(type->dtype);
    view.set_is_buffer(flags > 0 && descriptor[0] != 0);
    view.set_requires_grad(flags > 0 && descriptor[1] != 0);
    view.set_offset(descriptor[flags + 1]);
    view.mutable_shape()->Add(tensor.dims.begin(), tensor.dims.end());
    for (const uint64_t stride : std::span(descriptor).subspan(flags + 2)) view.add_strides(stride);
    TK_ASSIGN_OR_RETURN(const uint32_t storage,
                        table_.Declare({std::to_string(descriptor[flags])}));
    view.set_blob(storage);
    return table_.AddTensor(std::move(view)).status();
  }

  // Real files have records of several times the size that their tensors need. The rest is stray
  // memory, and stays in the framing.
  Status LocateStorages() {
    for (const v1::View& tensor : table_.tensors()) {
      uint64_t& bytes = table_.storages()[tensor.blob()].bytes;
      bytes = std::max(bytes, ReachOf(tensor).value_or(0) * InfoOf(tensor.dtype()).unit_bytes);
    }
    for (Storage& storage : table_.storages()) {
      TK_ASSIGN_OR_RETURN(const protobuf::Span record,
                          FindRecord(ParseUnsigned(storage.key).value_or(1)));
      storage.bytes = std::min(storage.bytes, record.size());
      storage.SetAt(contents_.input, record.begin, order_);
    }
    return OkStatus();
  }

  Contents& contents_;
  Reader reader_;
  v1::ByteOrder order_ = v1::BYTE_ORDER_LITTLE;
  TensorTable table_;
};

Status ParseContainer(const ParseContext& /*context*/, Contents& contents) {
  return Container(contents).Read();
}

}  // namespace

const Format kContainer2018 = {.name = "torch-2018",
                               .extensions = kExtensions,
                               .recognize = RecognizeContainer,
                               .parse = ParseContainer};

}  // namespace tensorkeep::formats::torch
