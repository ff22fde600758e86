// PyTorch's names for dtypes and for the classes of its storages.
#pragma once

#include <string_view>

#include "tensorkeep/v1/manifest.pb.h"

namespace tensorkeep::formats::torch {

struct TorchDtype {
  // The names of the dtype and of its storage class, without the module `torch`. Newer dtypes have
  // no class, because their storages are untyped.
  std::string_view name;
  std::string_view storage_class;
  v1::Dtype dtype;
  // Whether `dtype` only stands in for a type of the same width, such as a quantized one.
  bool stand_in = false;
};

// Each returns null if no dtype matches. `global` is "module.name".
const TorchDtype* FindByName(std::string_view global);
const TorchDtype* FindByStorageClass(std::string_view global);
const TorchDtype* FindByDtype(v1::Dtype dtype);

}  // namespace tensorkeep::formats::torch
