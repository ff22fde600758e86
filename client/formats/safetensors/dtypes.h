// safetensors' names for dtypes.
#pragma once

#include <string_view>

#include "tensorkeep/v1/manifest.pb.h"

namespace tensorkeep::formats::safetensors {

struct FileDtype {
  std::string_view name;
  v1::Dtype dtype;
};

// Null where there is none. Of two results, the higher address comes first in a file, which aligns
// every tensor.
const FileDtype* FindFileDtype(std::string_view name);
const FileDtype* FindFileDtype(v1::Dtype dtype);

}  // namespace tensorkeep::formats::safetensors
