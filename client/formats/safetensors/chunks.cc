#include "client/formats/safetensors/chunks.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "client/formats/json_error.h"
#include "client/formats/json_limit.h"
#include "client/formats/safetensors/dtypes.h"
#include "client/formats/safetensors/header.h"
#include "client/formats/safetensors/safetensors.h"
#include "core/base/limits.h"
#include "core/base/text.h"
#include "core/tensor/cast.h"
#include "core/tensor/dtype.h"
#include "core/tensor/tiling.h"

namespace tensorkeep::formats::safetensors {
namespace {

constexpr const char* kShardingKey = "DCP_SHARDING_INFO";
constexpr const char* kShardingVersionKey = "DCP_VERSION";

StatusOr<Chunk> ChunkOf(const Header& header, const Header::Tensor& tensor,
                        const nlohmann::json& sharding) {
  Chunk chunk = {
      FindFileDtype(tensor.dtype)->dtype, {{}, tensor.shape}, header.data_start + tensor.begin};
  for (const nlohmann::json& offset : sharding.at(tensor.name).at("saved_offsets")) {
    if (!offset.is_number_unsigned() || offset.get<uint64_t>() > kMaxCheckpointBytes) break;
    chunk.box.offset.push_back(offset.get<uint64_t>());
  }
  if (chunk.box.offset.size() != chunk.box.rank())
    return Invalid("tensor {} does not have one valid offset for each dimension",
                   Quoted(tensor.name));
  // PyTorch counts pairs of 4-bit floats.
  if (chunk.dtype == v1::DTYPE_FLOAT4_E2M1FN && chunk.box.rank() > 0 &&
      chunk.box.shape.back() % 2 == 0) {
    chunk.dtype = v1::DTYPE_FLOAT4_E2M1FN_X2;
    chunk.box.shape.back() /= 2;
  }
  if (InfoOf(chunk.dtype).unit_elements != 1)
    return Invalid("tensor {} has a dtype that PyTorch lacks", Quoted(tensor.name));
  return chunk;
}

using ChunksOfTensor = std::vector<std::pair<const ChunkFile*, const Chunk*>>;

Status JoinTensor(const std::string& name, const ChunksOfTensor& chunks, Contents& joined) {
  const Chunk& first = *chunks[0].second;
  Dims shape(first.box.rank(), 0);
  for (const auto& [file, chunk] : chunks) {
    if (chunk->dtype != first.dtype || chunk->box.rank() != shape.size())
      return Invalid("its chunk in {} has another dtype or rank", Quoted(file->path));
    for (size_t d = 0; d < shape.size(); ++d)
      shape[d] = std::max(shape[d], chunk->box.offset[d] + chunk->box.shape[d]);
  }
  TK_ASSIGN_OR_RETURN(const uint32_t blob, joined.AddBlob(MakeBlob(name, first.dtype, shape)));
  for (const auto& [file, chunk] : chunks)
    AddChunk(*chunk, file->contents->input, file->path, blob, joined);
  if (Product(shape) == 0) return OkStatus();
  const std::vector<BlobLocation::Extent>& extents = joined.locations[blob].extents;
  return CheckTiling(shape, extents.size(), [&](size_t i) { return extents[i].units; });
}

StatusOr<Output> CastChunks(const PushedFilePtr& pushed, v1::Dtype dtype) {
  const FileDtype* wanted = FindFileDtype(dtype);
  if (wanted == nullptr) return Invalid("safetensors has no {}", InfoOf(dtype).name);
  TK_ASSIGN_OR_RETURN(Header header, Header::Read(*pushed));
  const auto written_as = [&](const Header::Tensor& tensor) {
    const FileDtype* own = FindFileDtype(tensor.dtype);
    return own != nullptr && IsCastable(own->dtype) ? wanted : own;
  };
  // Put the widest dtypes first, so that every tensor is aligned.
  std::ranges::stable_sort(header.tensors, std::greater(), written_as);

  Output data;
  for (Header::Tensor& tensor : header.tensors) {
    const bool is_cast = written_as(tensor) == wanted;
    const uint64_t begin = data.size();
    pushed->CopyTo(data, header.data_start + tensor.begin, header.data_start + tensor.end,
                   [&](Values& values) {
                     if (!is_cast) return;
                     values.from.dtype = dtype;
                     values.size = TensorBytes(dtype, tensor.shape);
                   });
    if (is_cast) tensor.dtype = wanted->name;
    tensor.begin = begin;
    tensor.end = data.size();
  }
  TK_ASSIGN_OR_RETURN(const std::string start, header.SerializeWithLength());
  Output output;
  output.Add(start);
  output.Add(data);
  return output;
}

}  // namespace

StatusOr<Chunks> ReadChunks(const Input& file) {
  TK_ASSIGN_OR_RETURN(const Header header, Header::Read(file));
  const auto text = header.metadata.find(kShardingKey);
  Chunks chunks;
  if (text == header.metadata.end()) return chunks;
  TK_RETURN_IF_ERROR(CheckJsonValueCount(text->second));
  try {
    const nlohmann::json sharding = nlohmann::json::parse(text->second);
    for (const Header::Tensor& tensor : header.tensors) {
      TK_ASSIGN_OR_RETURN(chunks[tensor.name], ChunkOf(header, tensor, sharding));
    }
  } catch (const nlohmann::json::exception& error) {
    return Invalid("its {} does not place its tensors: {}", kShardingKey,
                   DescribeJsonError(error.what()));
  }
  return chunks;
}

void AddChunk(const Chunk& chunk, const InputPtr& file, const std::string& data_file, uint32_t blob,
              Contents& contents) {
  const Box& box = chunk.box;
  if (box.count() == 0) return;
  contents.locations[blob].extents.push_back({file, chunk.offset, kCanonicalOrder, box});
  Placement& placement = contents.Place(blob, chunk.offset);
  placement.data_file = data_file;
  placement.range.set_size(TensorBytes(chunk.dtype, box.shape));
  placement.range.mutable_box()->mutable_offset()->Add(box.offset.begin(), box.offset.end());
  placement.range.mutable_box()->mutable_shape()->Add(box.shape.begin(), box.shape.end());
}

bool SplitsTensors(std::span<const ChunkFile> files) {
  for (const ChunkFile& file : files) {
    for (const auto& [name, chunk] : file.chunks) {
      if (chunk.box != Box::Whole(chunk.box.shape)) return true;
    }
  }
  return false;
}

Status JoinChunks(std::span<const ChunkFile> files) {
  std::map<std::string, ChunksOfTensor> tensors;
  for (const ChunkFile& file : files) {
    for (const auto& [name, chunk] : file.chunks) tensors[name].emplace_back(&file, &chunk);
    TK_ASSIGN_OR_RETURN(Header header, Header::Read(*file.contents->input));
    for (const char* key : {kShardingKey, kShardingVersionKey, kFrameworkKey})
      header.metadata.erase(key);
    *file.contents = {.input = file.contents->input};
    file.contents->file.set_format(std::string(kChunks.name));
    file.contents->file.set_has_metadata(!header.metadata.empty());
  }
  for (const auto& [name, chunks] : tensors)
    TK_RETURN_IF_ERROR(
        Annotate(JoinTensor(name, chunks, *files[0].contents), "tensor " + Quoted(name)));
  return OkStatus();
}

const Format kChunks = {.name = "safetensors-dcp", .cast = CastChunks};

}  // namespace tensorkeep::formats::safetensors
