#include <algorithm>

#include "client/formats/shard_index.h"
#include "client/transfer/planning.h"
#include "core/text.h"

namespace tensorkeep {
namespace {

using formats::Composition;
using formats::Format;
using formats::Output;
using formats::PushedFilePtr;

// A folder's models would not work if they were merged.
Status CheckOneModel(const Planning& planning) {
  const v1::File* first = nullptr;
  for (const v1::File& file : planning.manifest.files()) {
    if (file.blob_count() == 0) continue;
    if (first == nullptr) first = &file;
    if (file.format() != first->format() ||
        Path(file.path()).parent_path() != Path(first->path()).parent_path()) {
      return Invalid(
          "{} and {} are not parts of one model; choose tensors with --only, or give a file's "
          "path to merge them all",
          Quoted(first->path()), Quoted(file.path()));
    }
  }
  return OkStatus();
}

Status AddShards(Planning& planning, const Format& format, const Composition& whole,
                 const std::string& stem) {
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
    planning.plan.files.back().file.set_path(path);
  };
  formats::ShardIndex index;
  for (const Composition& shard : shards) {
    const std::string number =
        shards.size() == 1 ? "" : fmt::format("-{:05}-of-{:05}", index.size() + 1, shards.size());
    std::string path = stem + number + std::string(format.extensions[0]);
    // The name that Hugging Face's loaders look for.
    if (path == "model.pt" && planning.manifest.folder()) path = "pytorch_model.bin";
    std::vector<std::string>& names = index[path];
    for (const formats::WantedTensor& tensor : shard.tensors) names.push_back(tensor.name);
    TK_ASSIGN_OR_RETURN(Output output, format.compose(shard));
    add(path, std::move(output));
  }
  if (shards.size() == 1) return OkStatus();
  planning.plan.suffix = ".index.json";
  Output text;
  text.Add(formats::SerializeShardIndex(index, total_bytes));
  add(stem + std::string(format.extensions[0]) + planning.plan.suffix, std::move(text));
  std::swap(planning.plan.files.front(), planning.plan.files.back());
  return OkStatus();
}

}  // namespace

Status PlanNewFiles(Planning& planning, const Format& format) {
  const bool may_be_folder = planning.MayBeFolder();
  const bool keeps_plain_files = may_be_folder && planning.manifest.folder();
  if (keeps_plain_files && planning.options.only.empty())
    TK_RETURN_IF_ERROR(CheckOneModel(planning));
  Stock stock = planning.WholeStock();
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
  TK_RETURN_IF_ERROR(
      AddShards(planning, format, composition,
                may_be_folder || planning.path.empty() ? "model" : planning.path.stem().string()));

  const size_t new_files = planning.plan.files.size();
  for (const PushedFilePtr& pushed : planning.pushed_files) {
    const v1::File& file = pushed->file();
    if (!keeps_plain_files || !file.format().empty() || formats::IsShardIndexName(file.path()))
      continue;
    if (std::ranges::any_of(
            std::span(planning.plan.files).first(new_files),
            [&](const OutputFile& made) { return made.file.path() == file.path(); }))
      return Invalid("the folder already has a {}; give a file's path", Quoted(file.path()));
    planning.plan.files.push_back({file, pushed->AsPushed()});
  }
  planning.plan.folder = may_be_folder && (planning.plan.files.size() > new_files ||
                                           planning.options.max_shard_bytes != 0);
  return OkStatus();
}

}  // namespace tensorkeep
