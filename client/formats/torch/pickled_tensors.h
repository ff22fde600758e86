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
  // All but its name. Its blob is the index of its storage in the table.
  v1::View view;
  bool is_parameter = false;
  // It has a class, attributes or a dtype that its values do not show.
  bool has_more = false;
};

// The dense tensors of one pickle.
class PickledTensors {
 public:
  // Declares each storage that the pickle names, under `key_prefix` and its own key.
  static StatusOr<PickledTensors> Declare(const pickle::Pickle& pickle,
                                          const std::string& key_prefix, TensorTable& table);

  // Tensors of this dtype are no longer found.
  void Disregard(v1::Dtype dtype) { disregarded_ = dtype; }

  // Empty if the value is anything else, such as a quantized or sparse tensor.
  StatusOr<std::optional<PickledTensor>> Find(const pickle::Value& value) const;

 private:
  struct Reference {
    uint32_t storage;
    v1::Dtype dtype;
    // Very old files have views of storages.
    uint64_t offset;
  };

  StatusOr<std::optional<PickledTensor>> Rebuild(std::string_view function,
                                                 const pickle::Value& arguments,
                                                 PickledTensor tensor) const;

  absl::flat_hash_map<const pickle::Value*, Reference> references_;
  v1::Dtype disregarded_ = v1::DTYPE_UNSPECIFIED;
};

}  // namespace tensorkeep::formats::torch
