// safetensors as torch.distributed.checkpoint writes it: each tensor is a chunk of a larger one,
// and the file's metadata says where it lies in that.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>

#include "client/formats/contents.h"

namespace tensorkeep::formats::safetensors {

struct Chunk {
  // The dtype and the box follow PyTorch, which counts 4-bit floats in pairs.
  v1::Dtype dtype;
  Box box;
  // The file offset of the chunk's values.
  uint64_t offset;
};

// A file's chunks, by the names of their tensors.
using Chunks = std::map<std::string, Chunk>;

// Requires a file that kFormat has parsed. The result is empty if its metadata places no chunks.
StatusOr<Chunks> ReadChunks(const Input& file);

// Makes the chunk a part of the blob. `file` is the one that `data_file` names.
void AddChunk(const Chunk& chunk, const InputPtr& file, const std::string& data_file, uint32_t blob,
              Contents& contents);

struct ChunkFile {
  // The file's path within the checkpoint.
  std::string path;
  Contents* contents;
  Chunks chunks;
};

// Whether any chunk begins elsewhere than at the start of its tensor.
bool SplitsTensors(std::span<const ChunkFile> files);

// Replaces the chunks in the files' contents with whole tensors, all of which go to the first file.
// As in PyTorch's reader, a tensor ends where its last chunk does. Refuses chunks that leave a gap.
Status JoinChunks(std::span<const ChunkFile> files);

}  // namespace tensorkeep::formats::safetensors
