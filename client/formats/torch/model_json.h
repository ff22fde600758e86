// The JSON with which TorchScript described a module from November 2018 to mid 2019.
#pragma once

#include <string>

#include "client/formats/torch/tensor_table.h"

namespace tensorkeep::formats::torch {

inline constexpr uint64_t kMaxModelJsonBytes = 64 * kMiB;

// Adds the parameters, buffers and constants to `table`. Their storages are untyped, and the caller
// must still locate them by their keys.
Status ReadModelJson(const std::string& text, TensorTable& table);

}  // namespace tensorkeep::formats::torch
