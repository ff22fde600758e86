#include "client/transfer/pull/as_model.h"

#include <algorithm>
#include <array>
#include <set>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "client/formats/io/blob_input.h"
#include "client/formats/safetensors/safetensors.h"
#include "client/transfer/pull/models.h"
#include "client/transfer/pull/plain_state.h"
#include "core/base/text.h"
#include "core/manifest/check.h"
#include "core/tensor/dtype.h"

namespace tensorkeep {

namespace {

using formats::ModelFileName;
using formats::Output;
using formats::PushedFilePtr;

// Far below the 50 GB above which huggingface_hub refuses a file.
constexpr uint64_t kDefaultShardBytes = 5'000'000'000;
constexpr uint64_t kMostConfigBytes = 16 * kMiB;
constexpr char kConfigFile[] = "config.json";
constexpr char kAdapterConfigFile[] = "adapter_config.json";
constexpr char kAdapterStem[] = "adapter_model";
constexpr char kLacksConfig[] =
    "the checkpoint has no config.json, which from_pretrained needs beside the weights";
// Where the Trainer keeps an FSDP model that it has not gathered.
constexpr std::string_view kShardedModelFolder = "pytorch_model_fsdp_0/";

// What the Trainer, Accelerate and DeepSpeed write only to resume training.
constexpr std::array kTrainingFiles = {"optimizer*.pt",       "optimizer*.bin",
                                       "optimizer_[0-9]*/*",  "rank*-optimizer.pt",
                                       "scheduler*.pt",       "scheduler*.bin",
                                       "scaler.pt",           "rng_state*.pth",
                                       "random_states_*.pkl", "trainer_state.json",
                                       "training_args.bin",   "pytorch_model_fsdp*",
                                       "global_step[0-9]*",   "latest",
                                       "zero_to_fp32.py"};

bool IsTrainingFile(const std::string& path) {
  return std::ranges::any_of(kTrainingFiles,
                             [&](const char* glob) { return MatchesGlob(glob, path); });
}

// If a loader would take this file for a model's weights or their index, returns the stem that they
// have as safetensors. Otherwise returns "".
std::string WeightsStemOf(const std::string& path) {
  const ModelFileName name = ModelFileName::Of(path);
  const std::string stem = name.AsSafetensors().stem;
  const bool is_weights =
      path.find('/') == std::string::npos && name.variant.empty() &&
      (name.extension == ".bin" || name.extension == ".safetensors") &&
      (stem == "model" || stem == kAdapterStem || stem == "diffusion_pytorch_model");
  return is_weights ? stem : "";
}

void AddOutput(RecipeBuilder& builder, const Path& path, Output output) {
  builder.recipe.files.push_back({.output = std::move(output)});
  builder.recipe.files.back().file.set_path(path);
}

// After a cast, the configuration must name the new dtype, or loaders would widen the weights
// again.
void AddConfiguration(RecipeBuilder& builder, const Path& path, std::string text) {
  constexpr int kMostDepth = 64;
  const auto set_dtype = [&](int depth, auto /*event*/, nlohmann::ordered_json& value) {
    for (const char* key : {"dtype", "torch_dtype"}) {
      if (value.is_object() && value.contains(key) && value[key].is_string())
        value[key] = InfoOf(builder.options.cast).name;
    }
    return depth < kMostDepth;
  };
  if (builder.Casts() && path.filename() == kConfigFile && nlohmann::ordered_json::accept(text))
    text = nlohmann::ordered_json::parse(text, set_dtype).dump(2) + "\n";
  Output output;
  output.Add(text);
  AddOutput(builder, path, std::move(output));
}

Status AddBlobAsFile(RecipeBuilder& builder, const Path& path, uint32_t blob) {
  const Entry entry = EntryOf(builder.manifest, blob);
  if (builder.Casts() && path.filename() == kConfigFile && entry.bytes <= kMostConfigBytes) {
    TK_ASSIGN_OR_RETURN(
        std::string text,
        formats::ReadUpTo(formats::BlobInput(builder.source, blob), 0, entry.bytes));
    AddConfiguration(builder, path, std::move(text));
    return OkStatus();
  }
  Output output;
  output.Add(formats::Values{.from = {entry}, .size = entry.bytes});
  AddOutput(builder, path, std::move(output));
  return OkStatus();
}

Status AddWeights(RecipeBuilder& builder, const Path& folder, const std::string& stem,
                  const std::map<std::string, Entry>& weights) {
  Candidates candidates;
  for (const auto& [name, entry] : weights) {
    candidates.entries.push_back(entry);
    candidates.entries.back().name = name;
  }
  // In the checkpoint's order, each shard is read from few objects.
  std::ranges::stable_sort(candidates.entries, {}, &Entry::blob);
  const formats::Format& format = formats::safetensors::kFormat;
  TK_ASSIGN_OR_RETURN(formats::Composition composition,
                      ChooseContents(builder.source, std::move(candidates), format, builder.options,
                                     builder.recipe.left_out));
  composition.order = v1::BYTE_ORDER_LITTLE;
  const uint64_t asked = builder.options.max_shard_bytes;
  const uint64_t limit = asked != 0 ? asked : kDefaultShardBytes;
  // PEFT cannot load shards.
  return AddShards(builder, format, composition, folder, {stem, "", ".safetensors"},
                   stem == kAdapterStem ? 0 : limit);
}

std::map<std::string, uint32_t> AttachedFilesOf(const v1::Manifest& manifest) {
  std::map<std::string, uint32_t> files;
  for (uint32_t i = 0; i < BlobCount(manifest); ++i) {
    const v1::Blob& blob = BlobAt(manifest, i);
    if (IsAttachment(manifest, blob) && blob.name() != kModelsBlobName)
      files[blob.name().substr(kAttachedFilePrefix.size())] = i;
  }
  return files;
}

Status AddModelOfState(RecipeBuilder& builder, const ModelInState& model,
                       const Candidates& candidates, const Path& folder) {
  TK_ASSIGN_OR_RETURN(const auto weights, WeightsOf(builder.manifest, model, candidates));
  if (weights.empty()) return NotFound("the checkpoint has no tensors at {}", Quoted(model.name));
  const std::map<std::string, uint32_t> attached = AttachedFilesOf(builder.manifest);
  const bool is_adapter =
      model.is_adapter || (model.files.empty() && attached.contains(kAdapterConfigFile));
  TK_RETURN_IF_ERROR(AddWeights(builder, folder, is_adapter ? kAdapterStem : "model", weights));
  for (const auto& [name, text] : model.files) AddConfiguration(builder, folder / name, text);
  for (const auto& [path, blob] : attached) {
    // Such files come along when a job attaches another model's folder for the tokenizer. Loaders
    // tell an adapter from a whole model by which configuration file there is.
    const bool is_configuration = path == kConfigFile || path == kAdapterConfigFile;
    if (!WeightsStemOf(path).empty() || model.files.contains(path) ||
        (is_configuration && !model.files.empty())) {
      builder.Note(fmt::format("the attached {} gives way to the saved model's own", Quoted(path)));
    } else {
      TK_RETURN_IF_ERROR(AddBlobAsFile(builder, folder / path, blob));
    }
  }
  if (model.files.empty() && !is_adapter && !attached.contains(kConfigFile))
    builder.Note(kLacksConfig);
  return OkStatus();
}

// A model that cannot be written is left out, with a note.
Status AddEachInItsSubfolder(RecipeBuilder& builder, const std::vector<ModelInState>& models,
                             const Candidates& candidates) {
  for (const ModelInState& model : models) {
    const Status added = AddModelOfState(builder, model, candidates, model.name);
    if (!absl::IsInvalidArgument(added) && !absl::IsNotFound(added)) {
      TK_RETURN_IF_ERROR(added);
    } else {
      builder.Note(fmt::format("{} is left out: {}", Quoted(model.name), MessageOf(added)));
    }
  }
  return OkStatus();
}

Status AddModelsOfState(RecipeBuilder& builder, bool may_add_several) {
  Candidates candidates = builder.AllCandidates();
  SimplifyState(builder.manifest, {}, candidates);
  TK_ASSIGN_OR_RETURN(const std::vector<ModelInState> models,
                      FindModels(builder.source, candidates));
  if (const std::string& wanted = builder.options.model; !wanted.empty()) {
    const auto named = std::ranges::find(models, wanted, &ModelInState::name);
    return AddModelOfState(builder, named != models.end() ? *named : ModelAt(wanted), candidates,
                           "");
  }
  if (models.size() == 1) return AddModelOfState(builder, models[0], candidates, "");
  if (models.empty())
    return Suggest(Remedy::kNameModel,
                   Invalid("no part of the checkpoint's state looks like a model"));
  std::vector<std::string> names;
  names.reserve(models.size());
  for (const ModelInState& model : models) names.push_back(Quoted(model.name));
  const std::string several =
      fmt::format("the checkpoint holds several models: {}", fmt::join(names, ", "));
  if (!may_add_several) return Suggest(Remedy::kNameModel, Invalid("{}", several));
  builder.Note(several + "; each is in the subfolder of its name");
  return AddEachInItsSubfolder(builder, models, candidates);
}

bool HasFile(const v1::Manifest& manifest, std::string_view path) {
  return std::ranges::count(manifest.files(), path, &v1::File::path) > 0;
}

// The files of a pushed folder that hold weights, by the stem that the weights are to get.
std::map<std::string, std::vector<const v1::File*>> WeightFilesOf(const v1::Manifest& manifest) {
  std::map<std::string, std::vector<const v1::File*>> by_stem;
  for (const v1::File& file : manifest.files()) {
    if (const std::string stem = WeightsStemOf(file.path()); !stem.empty() && file.blob_count() > 0)
      by_stem[stem].push_back(&file);
  }
  // As loaders do, prefer safetensors to PyTorch's files, and a single file to shards.
  const auto rank_of = [](const v1::File* file) {
    return std::pair(!file->path().ends_with(".safetensors"),
                     file->path() != ModelFileName::Of(file->path()).File());
  };
  for (auto& [stem, files] : by_stem) {
    const auto best = rank_of(std::ranges::min(files, {}, rank_of));
    std::erase_if(files, [&](const v1::File* file) { return rank_of(file) != best; });
  }
  const bool is_adapter = HasFile(manifest, kAdapterConfigFile);
  for (const bool lacks_weights = by_stem.empty(); const v1::File& file : manifest.files()) {
    if (lacks_weights && file.path().starts_with(kShardedModelFolder) && file.blob_count() > 0)
      by_stem[is_adapter ? kAdapterStem : "model"].push_back(&file);
  }
  return by_stem;
}

std::map<std::string, Entry> EntriesOfFiles(const v1::Manifest& manifest,
                                            const std::vector<const v1::File*>& files) {
  std::map<std::string, Entry> weights;
  const std::vector<Entry> entries = ListEntries(manifest);
  for (const v1::File* file : files) {
    for (const Entry& entry : entries) {
      if (entry.blob < file->first_blob() || entry.blob >= file->first_blob() + file->blob_count())
        continue;
      std::string_view name = entry.name;
      if (name.starts_with(file->path() + ":")) name.remove_prefix(file->path().size() + 1);
      if (constexpr std::string_view kKey = "model.";
          file->path().starts_with(kShardedModelFolder) && name.starts_with(kKey))
        name.remove_prefix(kKey.size());
      weights.emplace(name, entry);
    }
  }
  return weights;
}

Status AddPushedFiles(RecipeBuilder& builder, const std::vector<PushedFilePtr>& files) {
  std::vector<PushedFilePtr> others;
  for (const PushedFilePtr& pushed : files) {
    const Path path = pushed->file().path();
    if (path.filename() == kConfigFile && pushed->ranges().size() == 1) {
      TK_RETURN_IF_ERROR(AddBlobAsFile(builder, path, pushed->ranges()[0]->blob()));
    } else {
      others.push_back(pushed);
    }
  }
  return AddReassembled(builder, others, nullptr);
}

Status AddModelOfFolder(RecipeBuilder& builder) {
  const auto by_stem = WeightFilesOf(builder.manifest);
  for (const auto& [stem, files] : by_stem) {
    for (const v1::File* file : files) {
      if (!file->uninterpreted().empty())
        return Invalid("safetensors cannot hold {}",
                       Describe(builder.manifest, *file, file->uninterpreted(0)));
    }
    TK_RETURN_IF_ERROR(AddWeights(builder, "", stem, EntriesOfFiles(builder.manifest, files)));
  }
  std::vector<PushedFilePtr> kept;
  for (const PushedFilePtr& pushed : builder.pushed_files) {
    const std::string& path = pushed->file().path();
    if (!IsTrainingFile(path) && !by_stem.contains(WeightsStemOf(path))) kept.push_back(pushed);
  }
  if (by_stem.empty() && std::ranges::none_of(kept, [](const PushedFilePtr& pushed) {
        return pushed->file().blob_count() > 0;
      }))
    return Invalid(
        "the folder has no model's weights, such as model.safetensors or pytorch_model.bin");
  if (by_stem.contains("model") && !HasFile(builder.manifest, kConfigFile))
    builder.Note(kLacksConfig);
  return AddPushedFiles(builder, kept);
}

// The paths come from names and from JSON that any writer may have chosen.
Status CheckMadePaths(const Recipe& recipe) {
  std::set<Path> paths;
  for (const OutputFile& made : recipe.files) {
    TK_RETURN_IF_ERROR(CheckFilePath(made.file.path()));
    if (!paths.insert(made.file.path()).second)
      return Invalid("two files would be named {}", Quoted(made.file.path()));
  }
  return OkStatus();
}

}  // namespace

Status AddModelFolder(RecipeBuilder& builder) {
  const OutputOptions& options = builder.options;
  if (!options.format.empty() || !options.only.empty() || !options.strip_prefix.empty())
    return Invalid(
        "a model is written whole, as safetensors under its own names, so a format, a choice of "
        "tensors or a prefix cannot be given");
  if (builder.manifest.folder() && !options.model.empty())
    return Invalid(
        "the checkpoint is a pushed folder, which has no state in which to name a model");
  builder.recipe.folder = true;
  TK_RETURN_IF_ERROR(builder.manifest.folder()
                         ? AddModelOfFolder(builder)
                         : AddModelsOfState(builder, /*may_add_several=*/false));
  return CheckMadePaths(builder.recipe);
}

Status AddServedFolder(RecipeBuilder& builder) {
  const auto& files = builder.manifest.files();
  const bool is_trainers = builder.manifest.folder() &&
                           HasFile(builder.manifest, "trainer_state.json") &&
                           !WeightFilesOf(builder.manifest).empty();
  if (!files.empty() && !is_trainers) return AddPushedFiles(builder, builder.pushed_files);
  TK_RETURN_IF_ERROR(is_trainers ? AddModelOfFolder(builder)
                                 : AddModelsOfState(builder, /*may_add_several=*/true));
  return CheckMadePaths(builder.recipe);
}

}  // namespace tensorkeep
