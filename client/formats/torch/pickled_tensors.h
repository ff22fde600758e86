// How torch.save pickles storages and tensors.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <absl/container/flat_hash_map.h>

#include "client/formats/pickle/unpickle.h"
#include "client/formats/torch/tensor_table.h"

namespace tensorkeep::formats::torch {

struct PickledTensor {
  // The tensor, without its name. `view.blob()` is the index of its storage in the table.
  v1::View view;
  bool is_parameter = false;
  // Whether the tensor has a subclass, attributes or a dtype that `view` cannot represent.
  bool has_more = false;
};

// The dense tensors of one pickle.
class PickledTensors {
 public:
  // Declares each storage that the pickle names, under `key_prefix` and its own key.
  static StatusOr<PickledTensors> Declare(const pickle::Pickle& pickle,
                                          const std::string& key_prefix, TensorTable& table);

  // Makes Find return nullopt for tensors of this dtype.
  void Disregard(v1::Dtype dtype) { disregarded_ = dtype; }

  // Returns the dense tensor that `value` describes, or nullopt for anything else, such as a
  // quantized or sparse tensor.
  StatusOr<std::optional<PickledTensor>> Find(const pickle::Value& value) const;

 private:
  struct Reference {
    uint32_t storage;
    v1::Dtype dtype;
    // Nonzero only in very old files, which have views of storages.
    uint64_t offset;
  };

  StatusOr<std::optional<PickledTensor>> Rebuild(std::string_view function,
                                                 const pickle::Value& arguments,
                                                 PickledTensor tensor) const;

  absl::flat_hash_map<const pickle::Value*, Reference> references_;
  v1::Dtype disregarded_ = v1::DTYPE_UNSPECIFIED;
};

}  // namespace tensorkeep::formats::torch
