#include "client/transfer/pull/models.h"

#include <algorithm>
#include <set>

#include <absl/base/attributes.h>
#include <absl/strings/str_replace.h>
#include <nlohmann/json.hpp>

#include "client/formats/io/blob_input.h"
#include "client/formats/json_error.h"
#include "core/base/text.h"
#include "core/tensor/dtype.h"

namespace tensorkeep {

namespace {

constexpr uint64_t kMostModelsBytes = 64 * kMiB;

StatusOr<std::vector<ModelInState>> ReadRecordedModels(const Source& source, uint32_t blob) {
  TK_ASSIGN_OR_RETURN(const std::string text,
                      formats::ReadUpTo(formats::BlobInput(source, blob), 0, kMostModelsBytes));
  std::vector<ModelInState> models;
  try {
    for (const nlohmann::json& recorded : nlohmann::json::parse(text)) {
      ModelInState& model = models.emplace_back();
      recorded.at("name").get_to(model.name);
      recorded.at("prefix").get_to(model.prefix);
      recorded.at("files").get_to(model.files);
      if (recorded.contains("tied")) recorded["tied"].get_to(model.tied);
      if (recorded.contains("weights")) recorded["weights"].get_to(model.weights.emplace());
      if (recorded.contains("obstacle")) recorded["obstacle"].get_to(model.obstacle);
      model.is_adapter = model.weights.has_value();
    }
  } catch (const nlohmann::json::exception& error) {
    return Invalid("the record of the checkpoint's models is malformed: {}",
                   formats::DescribeJsonError(error.what()));
  }
  return models;
}

// Strips the tags that only say what kind of dict or tensor a value is.
const State& WithoutKindTags(const State& state ABSL_ATTRIBUTE_LIFETIME_BOUND) {
  const std::string& tag = state.node().tagged().tag();
  const bool is_kind = tag == tags::kOrderedDict || tag == tags::kParameter ||
                       tag == tags::kArray || tag == tags::kComposite;
  return is_kind && !state.children().empty() ? WithoutKindTags(state.children()[0]) : state;
}

bool IsTensorNode(const State& state) {
  const v1::StateNode& node = WithoutKindTags(state).node();
  return node.has_blob() || node.has_view() || node.tagged().tag() == tags::kPart ||
         state.node().tagged().tag() == tags::kComposite;
}

// Adds the paths of the maps that hold nothing but named tensors.
void FindStateDicts(const State& tagged, const std::string& path,
                    std::vector<ModelInState>& found) {
  const State& state = WithoutKindTags(tagged);
  if (state.node().map() == 0 || state.Find(State::String("param_groups")) != nullptr) return;
  const std::vector<State>& children = state.children();
  bool is_state_dict = true;
  for (size_t i = 0; i < children.size(); i += 2) {
    const v1::StateNode& key = children[i].node();
    is_state_dict &= key.has_string_value() && (IsTensorNode(children[i + 1]) ||
                                                key.string_value().ends_with("_extra_state"));
  }
  if (is_state_dict) return found.push_back(ModelAt(path));
  for (size_t i = 0; i < children.size(); i += 2) {
    const std::string& key = children[i].node().string_value();
    if (!key.empty()) FindStateDicts(children[i + 1], ModelAt(path).prefix + key, found);
  }
}

// Returns the one step, with its dot, that follows `prefix` in all names that begin with it, or "".
std::string CommonStepAfter(const std::string& prefix, const std::vector<Entry>& entries) {
  std::set<std::string_view> steps;
  for (const Entry& entry : entries) {
    if (!entry.name.starts_with(prefix)) continue;
    const std::string_view rest = entry.name.substr(prefix.size());
    steps.insert(rest.substr(0, rest.find('.') + 1));
  }
  return steps.size() == 1 ? std::string(*steps.begin()) : "";
}

// Adds the blobs that hold only one rank's boxes of a tensor.
void FindPartialBlobs(const State& state, bool is_in_part, std::set<uint32_t>& blobs) {
  if (is_in_part && state.node().has_blob()) blobs.insert(state.node().blob());
  for (const State& child : state.children())
    FindPartialBlobs(child, is_in_part || state.node().tagged().tag() == tags::kPart, blobs);
}

// Returns the names of the tensors of which some rank has a version of its own, as rankN:NAME.
std::set<std::string_view> NamesThatDifferByRank(const v1::Manifest& manifest) {
  std::set<std::string_view> names;
  for (const v1::Blob& blob : manifest.blobs()) {
    const std::string_view name = blob.name();
    const size_t colon = name.find(':');
    if (name.starts_with("rank") && colon != std::string_view::npos)
      names.insert(name.substr(colon + 1));
  }
  return names;
}

void RemoveTiedWeights(const v1::Manifest& manifest, const std::vector<std::string>& tied,
                       std::map<std::string, Entry>& weights) {
  const auto is_whole = [&](const Entry& entry) {
    return entry.view == nullptr || IsAlias(*entry.view, BlobAt(manifest, entry.blob));
  };
  std::multiset<uint32_t> names_of_blobs;
  for (const auto& [name, entry] : weights) {
    if (is_whole(entry)) names_of_blobs.insert(entry.blob);
  }
  // A weight that the job has untied is kept.
  for (const std::string& name : tied) {
    const auto weight = weights.find(name);
    if (weight == weights.end() || !is_whole(weight->second) ||
        names_of_blobs.count(weight->second.blob) < 2)
      continue;
    names_of_blobs.erase(names_of_blobs.find(weight->second.blob));
    weights.erase(weight);
  }
}

// torch.compile's wrapper, around single layers too, puts this step into names.
std::string WithoutCompileSteps(std::string_view name) {
  return absl::StrReplaceAll(std::string(name), {{"_orig_mod.", ""}});
}

}  // namespace

ModelInState ModelAt(const std::string& path) { return {path, path.empty() ? "" : path + "."}; }

StatusOr<std::vector<ModelInState>> FindModels(const Source& source, const Candidates& candidates) {
  const v1::Manifest& manifest = source.manifest();
  for (uint32_t i = 0; i < BlobCount(manifest); ++i) {
    const v1::Blob& blob = BlobAt(manifest, i);
    if (IsAttachment(manifest, blob) && blob.name() == kModelsBlobName)
      return ReadRecordedModels(source, i);
  }
  std::vector<ModelInState> found;
  if (candidates.state) {
    FindStateDicts(*candidates.state, "", found);
  } else if (!candidates.entries.empty()) {
    found.push_back(ModelAt(""));
  }
  const bool is_lightning =
      candidates.state && candidates.state->node().has_map() &&
      candidates.state->Find(State::String("pytorch-lightning_version")) != nullptr;
  if (is_lightning) found = {ModelAt("state_dict")};
  // A LightningModule usually has its model as one attribute, and DDP has it as "module".
  for (ModelInState& model : found) {
    const std::string step = CommonStepAfter(model.prefix, candidates.entries);
    if (is_lightning || step == "module.") model.prefix += step;
  }
  return found;
}

StatusOr<std::map<std::string, Entry>> WeightsOf(const v1::Manifest& manifest,
                                                 const ModelInState& model,
                                                 const Candidates& candidates) {
  if (!model.obstacle.empty()) return Invalid("{}", model.obstacle);
  std::map<std::string, Entry> weights;
  for (const Entry& entry : candidates.entries) {
    if (entry.name.starts_with(model.prefix) && entry.dtype != v1::DTYPE_OPAQUE)
      weights.emplace(WithoutCompileSteps(entry.name.substr(model.prefix.size())), entry);
  }
  if (model.weights) {
    const std::map<std::string, Entry> all = std::exchange(weights, {});
    for (const auto& [name, name_in_state] : *model.weights) {
      const auto found = all.find(WithoutCompileSteps(name_in_state));
      if (found == all.end())
        return Invalid("the checkpoint lacks the adapter's {}", Quoted(name_in_state));
      weights.emplace(WithoutCompileSteps(name), found->second);
    }
  }
  RemoveTiedWeights(manifest, model.tied, weights);
  std::set<uint32_t> partial;
  if (candidates.state) FindPartialBlobs(*candidates.state, false, partial);
  const std::set<std::string_view> differing = NamesThatDifferByRank(manifest);
  for (const auto& [name, entry] : weights) {
    // For buffers, such as batch norm's statistics, rank 0's stand for all, as they do in DDP.
    if (differing.contains(entry.name) && !BlobAt(manifest, entry.blob).is_buffer())
      return Invalid("the ranks saved different values for {}", Quoted(name));
    if (partial.contains(entry.blob))
      return Invalid("the ranks saved {} in parts that do not join into one tensor", Quoted(name));
  }
  return weights;
}

}  // namespace tensorkeep
