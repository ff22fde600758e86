// The index of a sharded set, such as model.safetensors.index.json or pytorch_model.bin.index.json.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "client/formats/io/input.h"

namespace tensorkeep::formats {

bool IsShardIndexName(const Path& path);

// The name of a model's file as Hugging Face's libraries form it, such as
// pytorch_model.fp16-00001-of-00002.bin, or of its index.
struct ModelFileName {
  // Takes a name apart, and drops the number of a shard and the mark of an index.
  static ModelFileName Of(const Path& path);

  // The name that the same library gives the model as safetensors, or as a PyTorch file.
  ModelFileName AsSafetensors() const;
  ModelFileName AsTorch() const;

  // Returns the file's name. `number` is empty, or a shard's number such as "-00001-of-00002".
  std::string File(std::string_view number = "") const;
  std::string Index() const;

  bool operator==(const ModelFileName&) const = default;

  std::string stem;
  // `variant` and `extension` are each empty, or begin with a dot.
  std::string variant;
  std::string extension;
};

// Returns the names of the files that loaders prefer to this index, if one of them is present.
std::vector<std::string> NamesPreferredTo(const Path& index);

// For each shard's path, relative to the index and within its folder, the tensors that it should
// hold.
using ShardIndex = std::map<std::string, std::vector<std::string>>;

StatusOr<ShardIndex> ParseShardIndex(const Input& file);

std::string SerializeShardIndex(const ShardIndex& index, uint64_t total_bytes);

}  // namespace tensorkeep::formats
