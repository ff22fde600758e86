// safetensors' names for dtypes.
#pragma once

#include <string_view>

#include "tensorkeep/v1/manifest.pb.h"

namespace tensorkeep::formats::safetensors {

struct FileDtype {
  std::string_view name;
  v1::Dtype dtype;
};

// Each overload returns null if no dtype matches. The results point into one table: writing tensors
// in descending order of these pointers keeps every tensor aligned.
const FileDtype* FindFileDtype(std::string_view name);
const FileDtype* FindFileDtype(v1::Dtype dtype);

}  // namespace tensorkeep::formats::safetensors
