#include <algorithm>

#include "client/formats/shard_index.h"
#include "client/transfer/pull/folder_model.h"
#include "client/transfer/pull/plain_state.h"
#include "client/transfer/pull/recipe_builder.h"
#include "core/base/text.h"

namespace tensorkeep {
namespace {

using formats::Composition;
using formats::Format;
using formats::ModelFileName;
using formats::Output;
using formats::PushedFilePtr;

// The files that the chosen tensors came from.
std::vector<const v1::File*> FilesOf(const v1::Manifest& manifest, const Composition& composition) {
  std::vector<bool> is_chosen(BlobCount(manifest));
  for (const formats::WantedTensor& tensor : composition.tensors)
    is_chosen[tensor.entry.blob] = true;
  std::vector<const v1::File*> files;
  for (const v1::File& file : manifest.files()) {
    const auto first = is_chosen.begin() + file.first_blob();
    if (std::count(first, first + file.blob_count(), true) > 0) files.push_back(&file);
  }
  return files;
}

// Returns the subfolder that holds all of the files, or an empty path if there is none.
Path CommonFolderOf(std::span<const v1::File* const> files) {
  const auto folder_of = [](const v1::File* file) { return Path(file->path()).parent_path(); };
  const bool agree =
      std::ranges::adjacent_find(files, std::not_equal_to(), folder_of) == files.end();
  return agree && !files.empty() ? folder_of(files[0]) : Path();
}

Status CheckPathsAreFree(const Recipe& recipe, std::span<const PushedFilePtr> kept) {
  for (const PushedFilePtr& pushed : kept) {
    const std::string& path = pushed->file().path();
    if (std::ranges::any_of(recipe.files,
                            [&](const OutputFile& made) { return made.file.path() == path; }))
      return Invalid("the folder already has a {}; give a file's path", Quoted(path));
  }
  return OkStatus();
}

}  // namespace

Status AddShards(RecipeBuilder& builder, const Format& format, const Composition& whole,
                 const Path& folder, const ModelFileName& name, uint64_t max_shard_bytes) {
  std::vector<Composition> shards = {whole};
  shards[0].tensors.clear();
  uint64_t total_bytes = 0;
  for (uint64_t filled = 0; const formats::WantedTensor& tensor : whole.tensors) {
    const uint64_t size = tensor.Whole(whole.order).size;
    if (max_shard_bytes != 0 && filled > 0 && filled + size > max_shard_bytes) {
      shards.push_back({whole.source, {}, std::nullopt, whole.original, whole.order});
      filled = 0;
    }
    shards.back().tensors.push_back(tensor);
    filled += size;
    total_bytes += size;
  }

  const auto add = [&](const std::string& path, Output output) {
    builder.recipe.files.push_back({.output = std::move(output)});
    builder.recipe.files.back().file.set_path(folder / path);
  };
  formats::ShardIndex index;
  for (const Composition& shard : shards) {
    const std::string number =
        shards.size() == 1 ? "" : fmt::format("-{:05}-of-{:05}", index.size() + 1, shards.size());
    const std::string path = name.File(number);
    std::vector<std::string>& names = index[path];
    for (const formats::WantedTensor& tensor : shard.tensors) names.push_back(tensor.name);
    TK_ASSIGN_OR_RETURN(Output output, format.compose(shard));
    add(path, std::move(output));
  }
  if (shards.size() == 1) return OkStatus();
  builder.recipe.suffix = ".index.json";
  Output text;
  text.Add(formats::SerializeShardIndex(index, total_bytes));
  add(name.Index(), std::move(text));
  std::swap(builder.recipe.files.front(), builder.recipe.files.back());
  return OkStatus();
}

Status AddNewFiles(RecipeBuilder& builder, const Format& format) {
  const bool may_be_folder = builder.MayBeFolder();
  const bool keeps_other_files = may_be_folder && builder.manifest.folder();
  Candidates candidates = builder.AllCandidates();
  std::vector<PushedFilePtr> kept;
  if (keeps_other_files) {
    TK_ASSIGN_OR_RETURN(kept, TakeFilesBesideModel(builder, candidates));
  }
  for (std::string& note : SimplifyState(builder.manifest, builder.options.only, candidates))
    builder.Note(std::move(note));
  std::erase_if(candidates.entries, [&](const Entry& entry) {
    // The new file has no use for the index of the shards that it replaces.
    return BlobAt(builder.manifest, entry.blob).type_name() == kFileTypeName &&
           builder.options.only.empty() && formats::IsShardIndexName(entry.name);
  });
  TK_ASSIGN_OR_RETURN(Composition composition,
                      ChooseContents(builder.source, std::move(candidates), format, builder.options,
                                     builder.recipe.left_out));
  composition.order = builder.OrderFor(builder.pushed_files);
  builder.NoteIfAlwaysLittle(format, v1::BYTE_ORDER_UNSPECIFIED);

  const auto is_attached_file = [&](const v1::Blob& blob) {
    return IsAttachment(builder.manifest, blob) && blob.name() != kModelsBlobName;
  };
  if (builder.options.only.empty() &&
      std::ranges::any_of(builder.manifest.blobs(), is_attached_file))
    builder.Note("the files that were saved with the state are written only by a pull as a model");

  builder.recipe.folder = may_be_folder && (!kept.empty() || builder.options.max_shard_bytes != 0);
  const std::vector<const v1::File*> origins = FilesOf(builder.manifest, composition);
  ModelFileName name = {may_be_folder || builder.path.empty() ? "model" : builder.path.stem(), "",
                        std::string(format.extensions[0])};
  if (keeps_other_files) {
    TK_ASSIGN_OR_RETURN(name, NameInFolder(builder, origins, format));
  }
  const Path folder = builder.recipe.folder && !kept.empty() ? CommonFolderOf(origins) : Path();
  TK_RETURN_IF_ERROR(
      AddShards(builder, format, composition, folder, name, builder.options.max_shard_bytes));
  TK_RETURN_IF_ERROR(CheckPathsAreFree(builder.recipe, kept));
  return AddReassembled(builder, kept, &format);
}

}  // namespace tensorkeep
