#include "client/transfer/diff_state.h"

#include <algorithm>
#include <map>

#include <absl/strings/escaping.h>

#include "core/text.h"

namespace tensorkeep {
namespace {

constexpr size_t kMostTextBytes = 120;

bool IsTensor(const State& state) { return state.node().has_blob() || state.node().has_view(); }

bool HasTensor(const State& state) {
  return IsTensor(state) || std::ranges::any_of(state.children(), HasTensor);
}

bool HasMap(const State& state) {
  return state.node().has_map() || std::ranges::any_of(state.children(), HasMap);
}

// A tag that wraps one tensor, as for a parameter or an array, says nothing about its values.
const State* Unwrapped(const State* state) {
  const std::vector<State>& children = state->children();
  const bool wraps = state->node().has_tagged() && children.size() == 1 && IsTensor(children[0]);
  return wraps ? children.data() : state;
}

bool IsOrderedDict(const State& state) {
  return state.node().tagged().tag() == tags::kOrderedDict && state.children().size() == 2 &&
         state.children()[0].node().has_map() && state.children()[1].node().has_map();
}

// "dict", "list" or a tag. Empty for what is no container.
std::string TypeOf(const State& state) {
  const v1::StateNode& node = state.node();
  if (node.has_map() || IsOrderedDict(state)) return "dict";
  if (node.has_list()) return "list";
  if (node.has_tuple()) return "tuple";
  return node.has_set() ? "set" : node.tagged().tag();
}

// Whether the parts of a container are compared one by one. A set, or a small object such as a
// complex number, is one value.
bool IsComparedByParts(const State& state) {
  const v1::StateNode& node = state.node();
  if (node.has_tagged()) {
    return HasTensor(state) || HasMap(state) ||
           std::ranges::any_of(state.children(),
                               [](const State& child) { return child.node().has_list(); });
  }
  return node.has_map() || node.has_list() || node.has_tuple();
}

// One of the two trees.
class Tree {
 public:
  explicit Tree(const v1::Manifest& manifest) : manifest_(manifest) {}

  // Equal for equal values, and only for those. The order within a set makes no difference.
  std::string Identity(const State& state) const {
    if (IsTensor(state)) return fmt::format("T{}:{}", NameOf(state).size(), NameOf(state));
    std::vector<std::string> parts;
    for (const State& child : state.children()) parts.push_back(Identity(child));
    if (state.node().has_set()) std::ranges::sort(parts);
    const std::string node = state.node().SerializeAsString();
    std::string identity = fmt::format("N{}:{}", node.size(), node);
    for (const std::string& part : parts) identity += part;
    return identity;
  }

  // The value much as Python writes it, cut short if it is long.
  std::string Text(const State& state) const {
    std::string text;
    Append(state, text);
    if (text.size() <= kMostTextBytes) return text;
    return Printable(text.substr(0, kMostTextBytes)) + "...";
  }

  // A part of a container, and the step that it adds to a path. A tag adds none.
  struct Part {
    std::string step;
    const State* state;
  };
  // In order, each with the identity of its key or its place.
  using Parts = std::vector<std::pair<std::string, Part>>;

  Parts PartsOf(const State& state, bool with_versions) const {
    Parts parts;
    if (IsOrderedDict(state)) {
      AddEntries(state.children()[0], "", parts);
      AddEntries(state.children()[1], "attribute ", parts);
      // The versions of a state_dict's modules are in no other form of the same weights.
      const std::string versions = "attribute " + Identity(State::String("_metadata"));
      if (!with_versions)
        std::erase_if(parts, [&](const auto& part) { return part.first == versions; });
    } else if (state.node().has_map()) {
      AddEntries(state, "", parts);
    } else {
      for (const State& child : state.children()) {
        const std::string place = std::to_string(parts.size());
        const bool is_hidden =
            state.node().has_tagged() && (state.children().size() == 1 || child.node().has_map());
        parts.emplace_back(place, Part{is_hidden ? "" : place, &child});
      }
    }
    return parts;
  }

 private:
  const std::string& NameOf(const State& tensor) const {
    const v1::StateNode& node = tensor.node();
    return node.has_blob() ? BlobAt(manifest_, node.blob()).name()
                           : manifest_.views(static_cast<int>(node.view())).name();
  }

  void AddEntries(const State& map, const std::string& mark, Parts& parts) const {
    for (size_t i = 0; i + 1 < map.children().size(); i += 2) {
      const State& key = map.children()[i];
      const std::string step = key.node().has_string_value()
                                   ? Printable(key.node().string_value().substr(0, kMostTextBytes))
                                   : Text(key);
      parts.emplace_back(mark + Identity(key), Part{step, &map.children()[i + 1]});
    }
  }

  void Append(const State& state, std::string& text) const {
    const v1::StateNode& node = state.node();
    if (IsTensor(state)) {
      text += "tensor " + Quoted(NameOf(state));
    } else if (TypeOf(state).empty()) {
      text += TextOfPlain(node);
    } else {
      const bool is_round = node.has_tuple() || node.has_tagged();
      const std::string_view brackets = node.has_list() ? "[]" : (is_round ? "()" : "{}");
      text += node.tagged().tag() + brackets[0];
      for (size_t i = 0; i < state.children().size() && text.size() <= kMostTextBytes; ++i) {
        if (i > 0) text += node.has_map() && i % 2 == 1 ? ": " : ", ";
        Append(state.children()[i], text);
      }
      text += brackets[1];
    }
  }

  static std::string TextOfPlain(const v1::StateNode& node) {
    if (node.has_bool_value()) return node.bool_value() ? "True" : "False";
    if (node.has_int_value()) return std::to_string(node.int_value());
    if (node.has_string_value()) return Quoted(node.string_value());
    if (node.has_bytes_value())
      return "b\"" + absl::CHexEscape(node.bytes_value().substr(0, kMostTextBytes)) + "\"";
    if (node.has_big_int_value()) {
      const std::string& bytes = node.big_int_value();
      return "0x" + absl::BytesToHexString(std::string(bytes.rbegin(), bytes.rend()));
    }
    if (!node.has_float_value()) return "None";
    const std::string text = fmt::format("{}", node.float_value());
    return text.find_first_not_of("-0123456789") == std::string::npos ? text + ".0" : text;
  }

  const v1::Manifest& manifest_;
};

class StateComparison {
 public:
  StateComparison(const v1::Manifest& before, const v1::Manifest& after)
      : before_(before), after_(after) {}

  // Either state may be null, for a part that only the other tree has.
  void Compare(const State* old_state, const State* new_state, const std::string& path) {
    if (old_state != nullptr && new_state != nullptr)
      return CompareBoth(*Unwrapped(old_state), *Unwrapped(new_state), path);
    const State& only = old_state != nullptr ? *old_state : *new_state;
    if (HasTensor(only) || (path.empty() && TypeOf(only) == "dict")) {
      CompareParts(old_state, new_state, path);
    } else {
      Report(old_state, new_state, path);
    }
  }

  std::vector<OtherChange> Take() { return std::move(changes_); }

 private:
  void CompareBoth(const State& old_state, const State& new_state, const std::string& path) {
    if (TypeOf(old_state) == TypeOf(new_state) && IsComparedByParts(old_state) &&
        IsComparedByParts(new_state)) {
      CompareParts(&old_state, &new_state, path);
    } else if (before_.Identity(old_state) != after_.Identity(new_state)) {
      Report(&old_state, &new_state, path);
    }
  }

  void CompareParts(const State* old_state, const State* new_state, const std::string& path) {
    const bool with_versions = old_state != nullptr && IsOrderedDict(*old_state) &&
                               new_state != nullptr && IsOrderedDict(*new_state);
    const Tree::Parts old_parts =
        old_state != nullptr ? before_.PartsOf(*old_state, with_versions) : Tree::Parts();
    const Tree::Parts new_parts =
        new_state != nullptr ? after_.PartsOf(*new_state, with_versions) : Tree::Parts();
    const auto path_of = [&](const Tree::Part& part) {
      return path.empty() || part.step.empty() ? path + part.step : path + "." + part.step;
    };
    std::multimap<std::string_view, const State*> unmatched;
    for (const auto& [key, part] : old_parts) unmatched.emplace(key, part.state);
    for (const auto& [key, part] : new_parts) {
      const auto match = unmatched.lower_bound(key);
      const bool is_found = match != unmatched.end() && match->first == key;
      Compare(is_found ? match->second : nullptr, part.state, path_of(part));
      if (is_found) unmatched.erase(match);
    }
    for (const auto& [key, part] : old_parts) {
      if (unmatched.contains(key)) Compare(part.state, nullptr, path_of(part));
    }
  }

  void Report(const State* old_state, const State* new_state, const std::string& path) {
    OtherChange& change = changes_.emplace_back(
        OtherChange{OtherChange::Kind::kValue, path.empty() ? "the state" : path});
    if (old_state != nullptr) change.before = before_.Text(*old_state);
    if (new_state != nullptr) change.after = after_.Text(*new_state);
  }

  const Tree before_;
  const Tree after_;
  std::vector<OtherChange> changes_;
};

}  // namespace

std::vector<OtherChange> DiffStates(const v1::Manifest& before, const v1::Manifest& after) {
  if (before.state().empty() && after.state().empty()) return {};
  const State old_state = State::Of(before);
  const State new_state = State::Of(after);
  StateComparison comparison(before, after);
  comparison.Compare(before.state().empty() ? nullptr : &old_state,
                     after.state().empty() ? nullptr : &new_state, "");
  return comparison.Take();
}

}  // namespace tensorkeep
