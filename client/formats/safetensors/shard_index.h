// The index of a sharded set, such as model.safetensors.index.json.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "core/os/os.h"

namespace tensorkeep::formats::safetensors {

bool IsShardIndexName(const Path& path);

// For each shard's path, relative to the index and within its folder, the tensors that it should
// hold.
using ShardIndex = std::map<std::string, std::vector<std::string>>;

StatusOr<ShardIndex> ParseShardIndex(File& file, uint64_t size);

}  // namespace tensorkeep::formats::safetensors
