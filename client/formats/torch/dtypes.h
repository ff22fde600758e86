// PyTorch's names for dtypes and for the classes of its storages.
#pragma once

#include <string_view>

#include "tensorkeep/v1/manifest.pb.h"

namespace tensorkeep::formats::torch {

struct TorchDtype {
  // Within the module `torch`, like its class. The newer dtypes have no class: their storages are
  // untyped.
  std::string_view name;
  std::string_view storage_class;
  v1::Dtype dtype;
  // `dtype` only has the right width. The values mean something else, such as quantized numbers.
  bool stand_in = false;
};

// Null where there is none. The first two take a "module.name".
const TorchDtype* FindByName(std::string_view global);
const TorchDtype* FindByStorageClass(std::string_view global);
const TorchDtype* FindByDtype(v1::Dtype dtype);

}  // namespace tensorkeep::formats::torch
