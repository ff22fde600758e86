#include "client/transfer/pull/folder_model.h"

#include <algorithm>
#include <set>

#include "client/formats/io/blob_input.h"
#include "client/formats/numpy/numpy.h"
#include "client/formats/remedy.h"
#include "client/formats/safetensors/safetensors.h"
#include "client/formats/torch/torch.h"
#include "core/base/text.h"
#include "core/format/remainder.h"

namespace tensorkeep {
namespace {

using formats::Format;
using formats::ModelFileName;
using formats::PushedFilePtr;
using Files = std::span<const v1::File* const>;

Path FolderOf(const v1::File& file) { return Path(file.path()).parent_path(); }

bool IsTorchSave(const v1::File& file) {
  return file.format() == formats::torch::kZip.name ||
         file.format() == formats::torch::kLegacy.name;
}

// Whether the file is named as Hugging Face's libraries name theirs, so that its stem tells which
// of them loads it.
bool HasHuggingFaceName(const v1::File& file) {
  const ModelFileName name = ModelFileName::Of(file.path());
  return file.format() != formats::safetensors::kChunks.name &&
         (name.extension == ".bin" || name.extension == ".safetensors" ||
          name.stem == "adapter_model" || name.stem.ends_with("pytorch_model"));
}

// Whether the file's stem ends in "model". A loader finds such a file by its name, and does not
// combine it with files of other names.
bool IsNamedAsModel(const v1::File& file) {
  return ModelFileName::Of(file.path()).stem.ends_with("model");
}

// Whether a tensor of the file has the name of one in another file, and so is named FILE:NAME.
bool SharesNames(const v1::Manifest& manifest, const v1::File& file) {
  const std::string prefix = file.path() + ":";
  for (uint32_t i = 0; i < file.blob_count(); ++i) {
    if (BlobAt(manifest, file.first_blob() + i).name().starts_with(prefix)) return true;
  }
  return false;
}

// Returns an index that lists all of the files as its shards, or null.
StatusOr<const v1::File*> FindIndexOf(const RecipeBuilder& builder, Files files) {
  for (const PushedFilePtr& pushed : builder.pushed_files) {
    const v1::File& index = pushed->file();
    if (files.empty() || !formats::IsShardIndexName(index.path()) || pushed->size() == 0 ||
        FolderOf(index) != FolderOf(*files[0])) {
      continue;
    }
    const StatusOr<formats::ShardIndex> shards =
        formats::ParseShardIndex(formats::BlobInput(builder.source, pushed->ranges()[0]->blob()));
    // A push does not validate an index that loaders ignore, so this one may be malformed.
    if (absl::IsInvalidArgument(shards.status())) continue;
    TK_RETURN_IF_ERROR(shards.status());
    const auto is_listed = [&](const v1::File* file) {
      return FolderOf(*file) == FolderOf(index) && shards->contains(Path(file->path()).filename());
    };
    if (std::ranges::all_of(files, is_listed)) return &index;
  }
  return nullptr;
}

// Returns a file that is not a part of the same model as the first, or null.
StatusOr<const v1::File*> FindOtherModel(const RecipeBuilder& builder, Files files) {
  if (files.size() < 2) return nullptr;
  TK_ASSIGN_OR_RETURN(const v1::File* index, FindIndexOf(builder, files));
  const v1::File& first = *files[0];
  if (SharesNames(builder.manifest, first)) return files[1];
  for (const v1::File* file : files.subspan(1)) {
    const bool names_agree =
        index != nullptr || !(IsNamedAsModel(first) || IsNamedAsModel(*file)) ||
        ModelFileName::Of(first.path()).stem == ModelFileName::Of(file->path()).stem;
    if (!names_agree || file->format() != first.format() || FolderOf(*file) != FolderOf(first) ||
        SharesNames(builder.manifest, *file)) {
      return file;
    }
  }
  return nullptr;
}

// Among files that are not one model, returns those that a loader would take for the model. The
// result is empty if they are not one model either.
StatusOr<std::vector<const v1::File*>> FindMainModel(const RecipeBuilder& builder, Files files) {
  std::vector<const v1::File*> model;
  std::ranges::copy_if(files, std::back_inserter(model), [](const v1::File* file) {
    return IsNamedAsModel(*file) &&
           (IsTorchSave(*file) || file->format() == formats::safetensors::kFormat.name);
  });
  TK_ASSIGN_OR_RETURN(const v1::File* other, FindOtherModel(builder, model));
  if (other != nullptr || (!model.empty() && SharesNames(builder.manifest, *model[0]))) model = {};
  return model;
}

// Whether the file has no tensors and is not part of a model, like config.json or
// training_args.bin.
bool IsAuxiliaryFile(const v1::File& file) {
  if (file.format().empty()) return !formats::IsShardIndexName(file.path());
  return file.blob_count() == 0 &&
         (IsTorchSave(file) || file.format() == formats::numpy::kNpy.name ||
          file.format() == formats::numpy::kNpz.name);
}

StatusOr<std::vector<PushedFilePtr>> FindFilesBesideModel(const RecipeBuilder& builder) {
  std::vector<const v1::File*> with_tensors;
  for (const v1::File& file : builder.manifest.files()) {
    if (file.blob_count() > 0 && builder.options.only.empty()) with_tensors.push_back(&file);
  }
  TK_ASSIGN_OR_RETURN(const v1::File* other, FindOtherModel(builder, with_tensors));
  std::vector<PushedFilePtr> beside = builder.pushed_files;
  if (other == nullptr) {
    std::erase_if(beside,
                  [](const PushedFilePtr& pushed) { return !IsAuxiliaryFile(pushed->file()); });
    return beside;
  }

  TK_ASSIGN_OR_RETURN(const std::vector<const v1::File*> model,
                      FindMainModel(builder, with_tensors));
  if (model.empty()) {
    return Suggest(Remedy::kChooseTensors,
                   Invalid("{} and {} are not parts of one model; to merge them all, pull to a "
                           "file and not to a folder",
                           Quoted(with_tensors[0]->path()), Quoted(other->path())));
  }
  TK_ASSIGN_OR_RETURN(const v1::File* index, FindIndexOf(builder, model));
  std::set<const v1::File*> replaced(model.begin(), model.end());
  // Drop any leftover index of the model, since loaders would follow it and miss the new file.
  const ModelFileName name = ModelFileName::Of((index != nullptr ? index : model[0])->path());
  for (const v1::File& file : builder.manifest.files()) {
    if (formats::IsShardIndexName(file.path()) && FolderOf(file) == FolderOf(*model[0]) &&
        ModelFileName::Of(file.path()).AsSafetensors() == name.AsSafetensors()) {
      replaced.insert(&file);
    }
  }
  std::erase_if(beside,
                [&](const PushedFilePtr& pushed) { return replaced.contains(&pushed->file()); });
  return beside;
}

size_t CountReadFiles(std::span<const PushedFilePtr> files) {
  return std::ranges::count_if(files, [](const PushedFilePtr& pushed) {
    return !pushed->file().format().empty() && pushed->file().format() != kDataFormat;
  });
}

// Returns the state that a folder of only these files would have. See "Folders" in docs/formats.md.
std::optional<State> StateOfFiles(const State& by_path, std::span<const PushedFilePtr> files) {
  std::set<std::string_view> paths;
  for (const PushedFilePtr& pushed : files) paths.insert(pushed->file().path());
  std::vector<std::pair<State, State>> entries;
  for (size_t i = 0; i < 2 * by_path.node().map(); i += 2) {
    if (paths.contains(by_path.children()[i].node().string_value()))
      entries.emplace_back(by_path.children()[i], by_path.children()[i + 1]);
  }
  if (entries.empty() || CountReadFiles(files) == 0) return std::nullopt;
  return CountReadFiles(files) == 1 ? entries[0].second : State::Map(std::move(entries));
}

}  // namespace

StatusOr<std::vector<PushedFilePtr>> TakeFilesBesideModel(const RecipeBuilder& builder,
                                                          Candidates& candidates) {
  TK_ASSIGN_OR_RETURN(std::vector<PushedFilePtr> beside, FindFilesBesideModel(builder));
  const std::set<PushedFilePtr> is_beside(beside.begin(), beside.end());
  std::erase_if(candidates.files,
                [&](const PushedFilePtr& file) { return is_beside.contains(file); });
  std::vector<bool> is_of_model(BlobCount(builder.manifest));
  for (const PushedFilePtr& pushed : candidates.files) {
    const v1::File& file = pushed->file();
    std::fill_n(is_of_model.begin() + file.first_blob(), file.blob_count(), true);
  }
  std::erase_if(candidates.entries, [&](const Entry& entry) { return !is_of_model[entry.blob]; });
  if (candidates.state && CountReadFiles(beside) > 0)
    candidates.state = StateOfFiles(*candidates.state, candidates.files);
  return beside;
}

StatusOr<ModelFileName> NameInFolder(const RecipeBuilder& builder, Files files,
                                     const Format& format) {
  ModelFileName name = {"model", "", std::string(format.extensions[0])};
  const bool is_torch = &format == &formats::torch::kZip;
  if (!is_torch && &format != &formats::safetensors::kFormat) return name;
  const auto has_first_name = [&](const v1::File* file) {
    return HasHuggingFaceName(*file) &&
           ModelFileName::Of(file->path()) == ModelFileName::Of(files[0]->path());
  };
  // Loaders find shards through their index, so the shards themselves may have any names.
  TK_ASSIGN_OR_RETURN(const v1::File* index, FindIndexOf(builder, files));
  if (index != nullptr) {
    name = ModelFileName::Of(index->path());
  } else if (!files.empty() && std::ranges::all_of(files, has_first_name)) {
    name = ModelFileName::Of(files[0]->path());
  }
  return is_torch ? name.AsTorch() : name.AsSafetensors();
}

}  // namespace tensorkeep
