#include "client/formats/torch/model_json.h"

#include <nlohmann/json.hpp>

#include "client/formats/caffe2/dtypes.h"
#include "client/formats/json_error.h"
#include "client/formats/json_limit.h"
#include "core/base/limits.h"
#include "core/base/quantity.h"
#include "core/base/text.h"

namespace tensorkeep::formats::torch {
namespace {

using Json = nlohmann::json;

// Protobuf's JSON leaves out empty lists and default values.
const Json& MemberOf(const Json& object, const char* key) {
  static const Json kAbsent;
  const auto found = object.find(key);
  return found == object.end() ? kAbsent : *found;
}

// Protobuf's JSON writes 64-bit numbers as strings.
StatusOr<uint64_t> NumberOf(const Json& value) {
  if (value.is_null()) return 0;
  if (value.is_number_unsigned()) return value.get<uint64_t>();
  if (const auto number = ParseUnsigned(value.get_ref<const std::string&>())) return *number;
  return Invalid("{} is not a whole number", Quoted(value.get<std::string>()));
}

class ModelJsonReader {
 public:
  ModelJsonReader(const Json& model, TensorTable& table)
      : tensors_(MemberOf(model, "tensors")), named_(tensors_.size()), table_(table) {}

  Status Read(const Json& main_module) {
    TK_RETURN_IF_ERROR(AddModule(main_module, "", 0));
    for (size_t id = 0; id < named_.size(); ++id) {
      if (!named_[id]) TK_RETURN_IF_ERROR(AddTensor(fmt::format("CONSTANTS.c{}", id), id, false));
    }
    return OkStatus();
  }

 private:
  Status AddModule(const Json& module, const std::string& prefix, uint64_t depth) {
    if (depth > kMaxStateDepth || prefix.size() > kMaxNameBytes)
      return Invalid("its modules nest deeper than the limit of {}", kMaxStateDepth);
    for (const Json& parameter : MemberOf(module, "parameters")) {
      TK_ASSIGN_OR_RETURN(const uint64_t id, NumberOf(MemberOf(parameter, "tensorId")));
      TK_RETURN_IF_ERROR(AddTensor(prefix + parameter.at("name").get<std::string>(), id,
                                   parameter.value("isBuffer", false)));
    }
    for (const Json& inner : MemberOf(module, "submodules"))
      TK_RETURN_IF_ERROR(
          AddModule(inner, prefix + inner.at("name").get<std::string>() + ".", depth + 1));
    return OkStatus();
  }

  Status AddTensor(const std::string& name, uint64_t id, bool is_buffer) {
    const Json& described = tensors_.at(id);
    named_[id] = true;
    const std::string type = described.value("dataType", "FLOAT");
    const caffe2::DataType* data_type = caffe2::FindDataType(type);
    if (data_type == nullptr || data_type->dtype == v1::DTYPE_STRING)
      return Invalid("tensor {} has the unknown type {}", Quoted(name), Quoted(type));

    v1::View tensor;
    tensor.set_name(name);
    tensor.set_dtype(data_type->dtype);
    tensor.set_is_buffer(is_buffer);
    tensor.set_requires_grad(described.value("requiresGrad", false));
    TK_ASSIGN_OR_RETURN(const uint64_t offset, NumberOf(MemberOf(described, "offset")));
    tensor.set_offset(offset);
    for (const Json& extent : MemberOf(described, "dims")) {
      TK_ASSIGN_OR_RETURN(*tensor.mutable_shape()->Add(), NumberOf(extent));
    }
    for (const Json& stride : MemberOf(described, "strides")) {
      TK_ASSIGN_OR_RETURN(*tensor.mutable_strides()->Add(), NumberOf(stride));
    }
    TK_ASSIGN_OR_RETURN(const uint32_t storage,
                        table_.Declare({.key = described.at("data").at("key").get<std::string>(),
                                        .device = described.value("device", "")}));
    tensor.set_blob(storage);
    return table_.AddTensor(std::move(tensor)).status();
  }

  const Json& tensors_;
  std::vector<bool> named_;
  TensorTable& table_;
};

}  // namespace

Status ReadModelJson(const std::string& text, TensorTable& table) {
  TK_RETURN_IF_ERROR(Annotate(CheckJsonValueCount(text), "model.json"));
  try {
    const Json model = Json::parse(text);
    return Annotate(ModelJsonReader(model, table).Read(model.at("mainModule")), "model.json");
  } catch (const Json::exception& error) {
    return Invalid("model.json does not describe a module: {}", DescribeJsonError(error.what()));
  }
}

}  // namespace tensorkeep::formats::torch
