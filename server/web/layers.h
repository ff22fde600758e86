// A checkpoint's size by layer, from its tensors' names.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "tensorkeep/v1/read.pb.h"

namespace tensorkeep::server {

struct Layer {
  // Such as "model.layers.7". Empty for the sum of those that are too small to list.
  std::string name;
  uint64_t bytes = 0;
  uint64_t tensor_count = 0;
  uint64_t nan_count = 0;
};

// Returns at most `most` layers, the largest first. `stats` has one entry for each blob, or is
// empty.
std::vector<Layer> SizeByLayer(const v1::Manifest& manifest, std::span<const v1::BlobStats> stats,
                               size_t most);

}  // namespace tensorkeep::server
