#include "client/transfer/pull/conversion.h"

#include <algorithm>

#include <absl/container/flat_hash_set.h>

#include "client/formats/remedy.h"
#include "core/base/limits.h"
#include "core/base/text.h"
#include "core/tensor/cast.h"

namespace tensorkeep {
namespace {

using formats::Format;

bool HoldsTensor(const State& state) {
  return state.node().has_blob() || state.node().has_view() ||
         std::ranges::any_of(state.children(), HoldsTensor);
}

class ContentChooser {
 public:
  ContentChooser(const v1::Manifest& manifest, const Format& format, const OutputOptions& options)
      : manifest_(manifest), format_(format), options_(options) {}

  const std::vector<std::string>& left_out() const { return left_out_; }
  Remedy remedy() const { return remedy_; }

  Status ChooseTensors(const std::vector<Entry>& entries,
                       std::vector<formats::WantedTensor>& chosen) {
    TK_RETURN_IF_ERROR(CheckPatterns(entries));
    absl::flat_hash_set<std::string_view> names;
    for (const Entry& entry : entries) {
      if (!IsWanted(entry.name)) continue;
      const std::string_view name = entry.name.substr(
          entry.name.starts_with(options_.strip_prefix) ? options_.strip_prefix.size() : 0);
      if (!names.insert(name).second)
        return Invalid("without the prefix, two tensors would be named {}", Quoted(name));
      const bool is_cast = options_.cast != v1::DTYPE_UNSPECIFIED && IsCastable(entry.dtype);
      formats::WantedTensor tensor = {std::string(name), entry,
                                      is_cast ? options_.cast : entry.dtype};
      if (const Status holds = format_.check_holds(tensor, BlobAt(manifest_, entry.blob));
          holds.ok()) {
        chosen.push_back(std::move(tensor));
      } else {
        // An error names only the first thing that is left out.
        if (left_out_.empty()) remedy_ = RemedyOf(holds).value_or(remedy_);
        Leave(entry.name, MessageOf(holds));
      }
    }
    return OkStatus();
  }

  // Returns the file whose metadata the new one takes over, if any.
  formats::PushedFilePtr ReviewFiles(const std::vector<formats::PushedFilePtr>& files) {
    formats::PushedFilePtr original;
    for (const formats::PushedFilePtr& pushed : files) {
      const v1::File& file = pushed->file();
      if (file.format() == format_.name) {
        if (!original || (file.has_metadata() && !original->file().has_metadata()))
          original = pushed;
      } else if (file.has_metadata() && options_.only.empty()) {
        left_out_.push_back(
            fmt::format("the {} metadata of {}", file.format(), Quoted(file.path())));
      }
      // When the list is full, its last entry stands for all further objects, which `only` might
      // match.
      const bool is_full = std::cmp_equal(file.uninterpreted_size(), kMaxUninterpreted);
      for (const v1::Uninterpreted& thing : file.uninterpreted()) {
        if (thing.name().empty() ? options_.only.empty() || is_full : IsWanted(thing.name()))
          left_out_.push_back(Describe(manifest_, file, thing));
      }
    }
    return original;
  }

  // Records the nodes that the format cannot hold. Used if the new file holds the state tree.
  void ReviewNodes(const State& state, const std::string& path) {
    if (const Status holds = format_.check_holds_node(state.node()); !holds.ok())
      Leave(path, MessageOf(holds));
    ForEachChild(state, path, &ContentChooser::ReviewNodes);
  }

  // Records every plain value as left out. Used if the new file holds only named tensors.
  void ListPlainValues(const State& state, const std::string& path) {
    const v1::StateNode& node = state.node();
    const std::string& tag = node.tagged().tag();
    // ReviewFiles reports uninterpreted objects. A state_dict's attributes are only its modules'
    // versions, and are not reported.
    if (tag == tags::kUninterpreted || node.has_blob() || node.has_view()) return;
    if (tag == tags::kOrderedDict && !state.children().empty())
      return ListPlainValues(state.children()[0], path);
    if (HoldsTensor(state) || (node.has_map() && (path.empty() || node.map() == 0)))
      return ForEachChild(state, path, &ContentChooser::ListPlainValues);
    Leave(path, "it is not a tensor");
  }

 private:
  void Leave(std::string_view name, std::string_view reason) {
    left_out_.push_back(fmt::format("{} ({})", name.empty() ? "the state" : Quoted(name), reason));
  }

  void ForEachChild(const State& state, const std::string& path,
                    void (ContentChooser::*visit)(const State&, const std::string&)) {
    const std::vector<State>& children = state.children();
    const bool keyed = state.node().has_map();
    for (size_t i = keyed ? 1 : 0; i < children.size(); i += keyed ? 2 : 1) {
      const v1::StateNode& key = children[keyed ? i - 1 : i].node();
      std::string step = std::to_string(keyed ? key.int_value() : static_cast<int64_t>(i));
      if (keyed && !key.has_int_value()) step = key.string_value().substr(0, kMaxNameBytes);
      if (!path.empty()) step = fmt::format("{}.{}", path, step);
      (this->*visit)(children[i], state.node().has_tagged() ? path : step);
    }
  }

  bool IsWanted(std::string_view name) const {
    if (options_.only.empty()) return true;
    return !options_.except.contains(name) &&
           std::ranges::any_of(options_.only,
                               [&](const std::string& glob) { return MatchesGlob(glob, name); });
  }

  Status CheckPatterns(const std::vector<Entry>& entries) const {
    for (const std::string& glob : options_.only) {
      if (std::ranges::none_of(entries,
                               [&](const Entry& entry) { return MatchesGlob(glob, entry.name); }))
        return Invalid("no blob matches {}", Quoted(glob));
    }
    const std::string& prefix = options_.strip_prefix;
    if (!prefix.empty() && std::ranges::none_of(entries, [&](const Entry& entry) {
          return IsWanted(entry.name) && entry.name.starts_with(prefix);
        })) {
      return Invalid("no name begins with {}", Quoted(prefix));
    }
    return OkStatus();
  }

  const v1::Manifest& manifest_;
  const Format& format_;
  const OutputOptions& options_;
  std::vector<std::string> left_out_;
  Remedy remedy_ = Remedy::kChooseOrAcceptLoss;
};

}  // namespace

StatusOr<formats::Composition> ChooseContents(const Source& source, Candidates candidates,
                                              const Format& format, const OutputOptions& options,
                                              std::vector<std::string>& left_out) {
  ContentChooser chooser(source.manifest(), format, options);
  formats::Composition composition = {.source = source};
  TK_RETURN_IF_ERROR(chooser.ChooseTensors(candidates.entries, composition.tensors));
  composition.original = chooser.ReviewFiles(candidates.files);
  // The state tree cannot be kept if tensors are selected or renamed.
  if (candidates.state && options.only.empty()) {
    if (format.check_holds_node != nullptr && options.strip_prefix.empty()) {
      chooser.ReviewNodes(*candidates.state, "");
      composition.state = std::move(candidates.state);
    } else {
      chooser.ListPlainValues(*candidates.state, "");
    }
  }

  const std::vector<std::string>& lost = chooser.left_out();
  if (!lost.empty() && !options.lossy) {
    return Suggest(chooser.remedy(),
                   Invalid("a new {} file cannot hold {}{}", format.name, lost[0],
                           lost.size() == 1 ? "" : fmt::format(", and {} more", lost.size() - 1)));
  }
  left_out.insert(left_out.end(), lost.begin(), lost.end());
  return composition;
}

}  // namespace tensorkeep
