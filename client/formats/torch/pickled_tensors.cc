#include "client/formats/torch/pickled_tensors.h"

#include "client/formats/torch/dtypes.h"
#include "core/base/limits.h"
#include "core/base/text.h"

namespace tensorkeep::formats::torch {
namespace {

using pickle::Value;

// Parses a persistent id, which is the tuple ("storage", class, key, location, count).
StatusOr<Storage> StorageOfId(const Value& id, const std::string& key_prefix) {
  constexpr size_t kMaxKeyBytes = 128;
  const std::optional<uint64_t> count = id[4].AsCount();
  if (!count || !id[2].Is(Value::Kind::kString) || id[2].text.size() > kMaxKeyBytes)
    return Invalid("the pickle names a storage without a key or a size");
  Storage storage = {.key = key_prefix + id[2].text, .device = id[3].text.substr(0, kMaxKeyBytes)};
  if (const TorchDtype* typed = FindByStorageClass(id[1].text)) {
    storage.dtype = typed->dtype;
  } else if (!id[1].text.ends_with("UntypedStorage")) {
    return Invalid("storage {} has the unknown class {}", Quoted(storage.key), Quoted(id[1].text));
  }
  if (*count > kMaxCheckpointBytes / storage.unit())
    return Invalid("the size of storage {} overflows the limit of 64 TiB", Quoted(storage.key));
  storage.bytes = *count * storage.unit();
  return storage;
}

bool HasAttributes(const Value& state) { return !state.items.empty(); }

}  // namespace

StatusOr<PickledTensors> PickledTensors::Declare(const pickle::Pickle& pickle,
                                                 const std::string& key_prefix,
                                                 TensorTable& table) {
  PickledTensors tensors;
  for (const Value& value : pickle.values) {
    if (!value.Is(Value::Kind::kPersistent) || !(*value.items[0])[0].IsString("storage")) continue;
    const Value& id = *value.items[0];
    TK_ASSIGN_OR_RETURN(Storage storage, StorageOfId(id, key_prefix));
    const v1::Dtype dtype = storage.dtype;
    TK_ASSIGN_OR_RETURN(const uint32_t index, table.Declare(std::move(storage)));
    tensors.references_[&value] = {index, dtype, id[5][1].AsCount().value_or(0)};
  }
  return tensors;
}

StatusOr<std::optional<PickledTensor>> PickledTensors::Find(const Value& value) const {
  constexpr int kMostWrappers = 4;
  PickledTensor tensor;
  std::string_view function = value.callee();
  const Value* arguments = &value.arguments();
  for (int depth = 0; depth < kMostWrappers; ++depth) {
    const Value& given = *arguments;
    if (function.starts_with("torch._tensor._rebuild_from_type") ||
        function == "torch.tensor._rebuild_from_type") {
      tensor.has_more |= given[1].text != "torch.Tensor" || HasAttributes(given[3]);
      function = given[0].text;
      arguments = &given[2];
      continue;
    }
    if (function.starts_with("torch._utils._rebuild_parameter") ||
        function == "torch.nn.parameter.Parameter") {
      tensor.is_parameter = true;
      tensor.view.set_requires_grad(given[1].number != 0);
      tensor.has_more |= HasAttributes(given[3]);
    } else if (function != "torch._utils._rebuild_device_tensor_from_cpu_tensor") {
      break;
    }
    function = given[0].callee();
    arguments = &given[0].arguments();
  }
  return Rebuild(function, *arguments, std::move(tensor));
}

// Interprets a call of PyTorch's _rebuild_tensor functions. The arguments are storage, offset, size
// and stride; from version 2 also requires_grad and hooks; from version 3 the dtype; and last any
// flags.
StatusOr<std::optional<PickledTensor>> PickledTensors::Rebuild(std::string_view function,
                                                               const Value& arguments,
                                                               PickledTensor tensor) const {
  const bool names_dtype = function == "torch._utils._rebuild_tensor_v3";
  const auto reference = references_.find(&arguments[0]);
  if (reference == references_.end() ||
      !(names_dtype || function == "torch._utils._rebuild_tensor_v2" ||
        function == "torch._utils._rebuild_tensor")) {
    return std::nullopt;
  }
  v1::Dtype dtype = reference->second.dtype;
  if (names_dtype) {
    const TorchDtype* named = FindByName(arguments[6].text);
    if (named == nullptr) return std::nullopt;
    dtype = named->dtype;
    tensor.has_more |= named->stand_in;
  } else if (dtype == v1::DTYPE_UNSPECIFIED) {
    dtype = v1::DTYPE_UINT8;
  }
  if (dtype == disregarded_) return std::nullopt;

  const std::optional<uint64_t> offset = arguments[1].AsCount();
  const std::optional<Dims> shape = arguments[2].AsDims();
  const std::optional<Dims> strides = arguments[3].AsDims();
  if (!offset || !shape || !strides)
    return Invalid("its offset, size and strides are not all whole numbers");
  v1::View& view = tensor.view;
  view.set_blob(reference->second.storage);
  view.set_dtype(dtype);
  view.set_offset(reference->second.offset + *offset);
  view.mutable_shape()->Add(shape->begin(), shape->end());
  view.mutable_strides()->Add(strides->begin(), strides->end());
  if (!tensor.is_parameter) view.set_requires_grad(arguments[4].number != 0);
  const Value& flags = arguments[names_dtype ? 7 : 6];
  view.set_conj(flags.Find("conj").number != 0);
  view.set_neg(flags.Find("neg").number != 0);
  return tensor;
}

}  // namespace tensorkeep::formats::torch
