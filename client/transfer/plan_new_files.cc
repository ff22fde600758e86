#include <algorithm>

#include "client/formats/safetensors/safetensors.h"
#include "client/formats/shard_index.h"
#include "client/formats/torch/torch.h"
#include "client/transfer/plain_state.h"
#include "client/transfer/planning.h"
#include "client/transfer/unread.h"
#include "core/text.h"

namespace tensorkeep {
namespace {

using formats::Composition;
using formats::Format;
using formats::ModelFileName;
using formats::Output;
using formats::PushedFilePtr;

// Whether the file is named as Hugging Face's libraries name theirs, so that its stem tells which
// of them loads it.
bool HasLibrarysName(const v1::File& file) {
  const ModelFileName name = ModelFileName::Of(file.path());
  return file.format() != formats::safetensors::kChunks.name &&
         (name.extension == ".bin" || name.extension == ".safetensors" ||
          name.stem.ends_with("_model"));
}

// Whether a tensor of the file has the name of one in another file, and so is named FILE:NAME.
bool SharesNames(const v1::Manifest& manifest, const v1::File& file) {
  const std::string prefix = file.path() + ":";
  for (uint32_t i = 0; i < file.blob_count(); ++i) {
    if (BlobAt(manifest, file.first_blob() + i).name().starts_with(prefix)) return true;
  }
  return false;
}

bool AreOneModel(const v1::File& a, const v1::File& b) {
  const ModelFileName a_name = ModelFileName::Of(a.path());
  const ModelFileName b_name = ModelFileName::Of(b.path());
  // A loader that looks for such a name takes no other file with it.
  const bool is_looked_for = a_name.stem.ends_with("model") || b_name.stem.ends_with("model");
  return a.format() == b.format() && Path(a.path()).parent_path() == Path(b.path()).parent_path() &&
         (!is_looked_for || a_name.stem == b_name.stem);
}

// A folder's models would not work if they were merged.
Status CheckOneModel(const Planning& planning) {
  const v1::File* first = nullptr;
  for (const v1::File& file : planning.manifest.files()) {
    if (file.blob_count() == 0) continue;
    if (first == nullptr) {
      first = &file;
    } else if (!AreOneModel(*first, file) || SharesNames(planning.manifest, *first) ||
               SharesNames(planning.manifest, file)) {
      return Invalid(
          "{} and {} are not parts of one model; choose tensors with --only, or give a file's "
          "path to merge them all",
          Quoted(first->path()), Quoted(file.path()));
    }
  }
  return OkStatus();
}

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

// The name under which the library that loaded these files of a folder looks for the new one.
ModelFileName NameInFolder(std::span<const v1::File* const> files, const Format& format) {
  ModelFileName name = {"model", "", std::string(format.extensions[0])};
  const bool is_torch = &format == &formats::torch::kZip;
  if (!is_torch && &format != &formats::safetensors::kFormat) return name;
  const auto has_first_name = [&](const v1::File* file) {
    return HasLibrarysName(*file) &&
           ModelFileName::Of(file->path()) == ModelFileName::Of(files[0]->path());
  };
  if (!files.empty() && std::ranges::all_of(files, has_first_name))
    name = ModelFileName::Of(files[0]->path());
  return is_torch ? name.AsTorch() : name.AsSafetensors();
}

// The subfolder that all of the files lie in, if there is one.
Path CommonFolderOf(std::span<const v1::File* const> files) {
  const auto folder_of = [](const v1::File* file) { return Path(file->path()).parent_path(); };
  const bool agree =
      std::ranges::adjacent_find(files, std::not_equal_to(), folder_of) == files.end();
  return agree && !files.empty() ? folder_of(files[0]) : Path();
}

Status AddShards(Planning& planning, const Format& format, const Composition& whole,
                 const Path& folder, const ModelFileName& name) {
  std::vector<Composition> shards = {whole};
  shards[0].tensors.clear();
  uint64_t total_bytes = 0;
  for (uint64_t filled = 0; const formats::WantedTensor& tensor : whole.tensors) {
    const uint64_t size = tensor.Whole(whole.order).size;
    if (planning.options.max_shard_bytes != 0 && filled > 0 &&
        filled + size > planning.options.max_shard_bytes) {
      shards.push_back({whole.source, {}, std::nullopt, whole.original, whole.order});
      filled = 0;
    }
    shards.back().tensors.push_back(tensor);
    filled += size;
    total_bytes += size;
  }

  const auto add = [&](const std::string& path, Output output) {
    planning.plan.files.push_back({.output = std::move(output)});
    planning.plan.files.back().file.set_path(folder / path);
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
  planning.plan.suffix = ".index.json";
  Output text;
  text.Add(formats::SerializeShardIndex(index, total_bytes));
  add(name.Index(), std::move(text));
  std::swap(planning.plan.files.front(), planning.plan.files.back());
  return OkStatus();
}

Status AddPlainFiles(Planning& planning, const Format& format,
                     std::span<const PushedFilePtr> kept) {
  const size_t new_files = planning.plan.files.size();
  for (const PushedFilePtr& pushed : kept) {
    const v1::File& file = pushed->file();
    if (std::ranges::any_of(
            std::span(planning.plan.files).first(new_files),
            [&](const OutputFile& made) { return made.file.path() == file.path(); }))
      return Invalid("the folder already has a {}; give a file's path", Quoted(file.path()));
    planning.plan.files.push_back({file, pushed->AsPushed()});
  }
  TK_ASSIGN_OR_RETURN(std::vector<std::string> unread, FindUnreadFiles(planning.source, kept));
  for (std::string& description : unread)
    planning.LeaveUnconverted(std::move(description), format.name);
  return OkStatus();
}

}  // namespace

Status PlanNewFiles(Planning& planning, const Format& format) {
  const bool may_be_folder = planning.MayBeFolder();
  const bool keeps_plain_files = may_be_folder && planning.manifest.folder();
  if (keeps_plain_files && planning.options.only.empty())
    TK_RETURN_IF_ERROR(CheckOneModel(planning));
  Stock stock = planning.WholeStock();
  for (std::string& note : MakePlain(planning.manifest, planning.options.only, stock))
    planning.Note(std::move(note));
  std::erase_if(stock.entries, [&](const Entry& entry) {
    // The new file has no use for the index of the shards that it replaces.
    return BlobAt(planning.manifest, entry.blob).type_name() == formats::kPlainFile &&
           (keeps_plain_files ||
            (planning.options.only.empty() && formats::IsShardIndexName(entry.name)));
  });
  TK_ASSIGN_OR_RETURN(Composition composition, Choose(planning.source, std::move(stock), format,
                                                      planning.options, planning.plan.left_out));
  composition.order = planning.OrderFor(planning.pushed_files);
  planning.NoteIfAlwaysLittle(format, v1::BYTE_ORDER_UNSPECIFIED);

  std::vector<PushedFilePtr> kept;
  std::ranges::copy_if(planning.pushed_files, std::back_inserter(kept),
                       [&](const PushedFilePtr& pushed) {
                         const v1::File& file = pushed->file();
                         return keeps_plain_files && file.format().empty() &&
                                !formats::IsShardIndexName(file.path());
                       });
  planning.plan.folder = may_be_folder && (!kept.empty() || planning.options.max_shard_bytes != 0);
  const std::vector<const v1::File*> origins = FilesOf(planning.manifest, composition);
  const ModelFileName name =
      keeps_plain_files
          ? NameInFolder(origins, format)
          : ModelFileName{may_be_folder || planning.path.empty() ? "model" : planning.path.stem(),
                          "", std::string(format.extensions[0])};
  const Path folder = planning.plan.folder && !kept.empty() ? CommonFolderOf(origins) : Path();
  TK_RETURN_IF_ERROR(AddShards(planning, format, composition, folder, name));
  return AddPlainFiles(planning, format, kept);
}

}  // namespace tensorkeep
