// The index of a sharded set, such as model.safetensors.index.json or pytorch_model.bin.index.json.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "client/formats/io/input.h"

namespace tensorkeep::formats {

bool IsShardIndexName(const Path& path);

// For each shard's path, relative to the index and within its folder, the tensors that it should
// hold.
using ShardIndex = std::map<std::string, std::vector<std::string>>;

StatusOr<ShardIndex> ParseShardIndex(const Input& file);

std::string SerializeShardIndex(const ShardIndex& index, uint64_t total_bytes);

}  // namespace tensorkeep::formats
