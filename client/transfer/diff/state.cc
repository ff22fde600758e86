#include "client/transfer/diff/state.h"

#include <algorithm>
#include <map>

#include "client/transfer/diff/state_text.h"
#include "client/transfer/diff/tags.h"
#include "core/base/limits.h"
#include "core/base/text.h"

namespace tensorkeep {
namespace {

bool IsTensor(const State& state) { return state.node().has_blob() || state.node().has_view(); }

bool HasTensor(const State& state) {
  return IsTensor(state) || std::ranges::any_of(state.children(), HasTensor);
}

bool HasMap(const State& state) {
  return state.node().has_map() || std::ranges::any_of(state.children(), HasMap);
}

bool IsOrderedDict(const State& state) {
  return state.node().tagged().tag() == tags::kOrderedDict && state.children().size() == 2 &&
         state.children()[0].node().has_map() && state.children()[1].node().has_map();
}

// Returns the type of a container, such as "dict", "list" or a tag, or "" for any other node.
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
  if (!node.has_tagged()) return node.has_map() || node.has_list() || node.has_tuple();
  const auto is_list = [](const State& child) { return child.node().has_list(); };
  return node.tagged().tag() != tags::kEnum &&
         (RoleOfChild(state, 0) || HasTensor(state) || HasMap(state) ||
          std::ranges::any_of(state.children(), is_list));
}

bool IsSequenceOfScalars(const State& state) {
  const auto is_scalar = [](const State& item) {
    return item.children().empty() && !IsTensor(item);
  };
  return !state.node().has_map() && std::ranges::all_of(state.children(), is_scalar);
}

// A child of a container.
struct Part {
  // Parts of two containers are compared with each other if their keys are equal.
  std::string key;
  // What the part adds to its container's path, such as ".lr" or " (class)".
  std::string step;
  const State* state;
  // Whether the part describes the value, as a class name does, instead of belonging to it.
  bool is_description = false;
};

void AddEntries(const v1::Manifest& manifest, const State& map, const std::string& mark,
                std::vector<Part>& parts) {
  for (size_t i = 0; i + 1 < map.children().size(); i += 2) {
    const State& key = map.children()[i];
    const std::string step = key.node().has_string_value()
                                 ? Printable(key.node().string_value().substr(0, kMaxNameBytes))
                                 : DescribeValue(manifest, key);
    parts.push_back({mark + IdentifyValue(manifest, key), "." + step, &map.children()[i + 1]});
  }
}

// Returns a container's children. `with_versions` keeps a state_dict's `_metadata` attribute, which
// holds its modules' versions. Other forms of the same weights lack that attribute.
std::vector<Part> PartsOf(const v1::Manifest& manifest, const State* state, bool with_versions) {
  std::vector<Part> parts;
  if (state == nullptr) return parts;
  const std::vector<State>& children = state->children();
  if (IsOrderedDict(*state)) {
    AddEntries(manifest, children[0], "", parts);
    AddEntries(manifest, children[1], "attribute ", parts);
    const std::string versions = "attribute " + IdentifyValue(manifest, State::String("_metadata"));
    if (!with_versions)
      std::erase_if(parts, [&](const Part& part) { return part.key == versions; });
  } else if (state->node().has_map()) {
    AddEntries(manifest, *state, "", parts);
  } else {
    for (size_t i = 0; i < children.size(); ++i) {
      Part& part = parts.emplace_back(Part{std::to_string(i), "", &children[i]});
      if (const std::optional<std::string_view> role = RoleOfChild(*state, i)) {
        part.is_description = !role->empty();
        if (part.is_description) part.step = fmt::format(" ({})", *role);
      } else if (!state->node().has_tagged() ||
                 (children.size() > 1 && !children[i].node().has_map())) {
        part.step = "." + part.key;
      }
    }
  }
  return parts;
}

// Returns text such as "rank 1" or "ranks 0, 2-5". Requires ranks in ascending order.
std::string DescribeRanks(const std::vector<size_t>& ranks) {
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    text += fmt::format("{}{}", first > 0 ? ", " : "", ranks[first]);
    if (last > first) text += fmt::format("-{}", ranks[last]);
  }
  return text;
}

// In each method, either state may be null, for a part that only the other tree has.
class StateComparison {
 public:
  // With `opens_dicts`, a dict that only one tree has is reported key by key.
  StateComparison(const v1::Manifest& before, const v1::Manifest& after, bool opens_dicts = false)
      : before_(before), after_(after), opens_dicts_(opens_dicts) {}

  void Compare(const State* old_state, const State* new_state, const std::string& path) {
    const auto differs = [](const State* state) {
      return state != nullptr && DiffersByRank(*state);
    };
    if (differs(old_state) || differs(new_state)) return CompareRanks(old_state, new_state, path);
    if (old_state != nullptr && new_state != nullptr)
      return CompareBoth(*old_state, *new_state, path);
    const State& only = old_state != nullptr ? *old_state : *new_state;
    const bool is_opened = opens_dicts_ && HasMap(only) && !only.children().empty();
    if (HasTensor(only) || is_opened || (path.empty() && TypeOf(only) == "dict")) {
      CompareParts(old_state, new_state, path);
    } else {
      Report(old_state, new_state, path);
    }
  }

  std::vector<OtherChange> Take() { return std::move(changes_); }

 private:
  // Groups the ranks by their pair of old and new values, and compares each pair once.
  void CompareRanks(const State* old_state, const State* new_state, const std::string& path) {
    const auto values_of = [](const State* state) {
      return state != nullptr && DiffersByRank(*state) ? std::optional(ValuesByRank(*state))
                                                       : std::nullopt;
    };
    auto old_values = values_of(old_state);
    auto new_values = values_of(new_state);
    const size_t count =
        std::max(old_values ? old_values->size() : 0, new_values ? new_values->size() : 0);
    if (old_values) old_values->resize(count);
    if (new_values) new_values->resize(count);

    using Pair = std::pair<const State*, const State*>;
    std::map<Pair, std::vector<size_t>> groups;
    std::vector<Pair> in_order;
    for (size_t rank = 0; rank < count; ++rank) {
      if (!ranks_.empty() && !std::ranges::binary_search(ranks_, rank)) continue;
      Pair pair = {old_values ? (*old_values)[rank] : nullptr,
                   new_values ? (*new_values)[rank] : nullptr};
      if (pair == Pair()) continue;
      // A value on which the ranks agree stands for each rank that has one in the other tree.
      if (!old_values) pair.first = old_state;
      if (!new_values) pair.second = new_state;
      if (groups[pair].empty()) in_order.push_back(pair);
      groups[pair].push_back(rank);
    }
    for (const Pair& pair : in_order) {
      std::swap(ranks_, groups[pair]);
      Compare(pair.first, pair.second, path);
      std::swap(ranks_, groups[pair]);
    }
  }

  void CompareBoth(const State& old_state, const State& new_state, const std::string& path) {
    // A rank's tensor is renamed when it starts to differ from the others'. The comparison of blobs
    // already reports that.
    if (!ranks_.empty() && IsTensor(old_state) && IsTensor(new_state)) return;
    if (TypeOf(old_state) != TypeOf(new_state) || !IsComparedByParts(old_state) ||
        !IsComparedByParts(new_state)) {
      if (IdentifyValue(before_, old_state) != IdentifyValue(after_, new_state))
        Report(&old_state, &new_state, path);
      return;
    }
    // Many changes in one list, such as the 625 numbers of Python's random state, take one row.
    constexpr size_t kMostRows = 8;
    const size_t first = changes_.size();
    CompareParts(&old_state, &new_state, path);
    const size_t rows = changes_.size() - first;
    if (rows > kMostRows && IsSequenceOfScalars(old_state) && IsSequenceOfScalars(new_state)) {
      changes_.resize(first);
      Report(&old_state, &new_state, path).differing = rows;
    }
  }

  void CompareParts(const State* old_state, const State* new_state, const std::string& path) {
    const bool has_both = old_state != nullptr && new_state != nullptr;
    const bool with_versions = has_both && IsOrderedDict(*old_state) && IsOrderedDict(*new_state);
    const std::vector<Part> old_parts = PartsOf(before_, old_state, with_versions);
    const std::vector<Part> new_parts = PartsOf(after_, new_state, with_versions);
    const auto compare = [&](const State* old_part, const State* new_part, const Part& part) {
      if (has_both || !part.is_description) Compare(old_part, new_part, path + part.step);
    };
    std::multimap<std::string_view, const State*> unmatched;
    for (const Part& part : old_parts) unmatched.emplace(part.key, part.state);
    for (const Part& part : new_parts) {
      const auto match = unmatched.lower_bound(part.key);
      const bool is_found = match != unmatched.end() && match->first == part.key;
      compare(is_found ? match->second : nullptr, part.state, part);
      if (is_found) unmatched.erase(match);
    }
    for (const Part& part : old_parts) {
      if (unmatched.contains(part.key)) compare(part.state, nullptr, part);
    }
  }

  OtherChange& Report(const State* old_state, const State* new_state, const std::string& path) {
    std::string name = path.starts_with('.') ? path.substr(1) : "the state" + path;
    if (!ranks_.empty()) name += fmt::format(" ({})", DescribeRanks(ranks_));
    OtherChange& change =
        changes_.emplace_back(OtherChange{OtherChange::Kind::kValue, std::move(name)});
    if (old_state != nullptr) change.before = DescribeValue(before_, *old_state);
    if (new_state != nullptr) change.after = DescribeValue(after_, *new_state);
    return change;
  }

  const v1::Manifest& before_;
  const v1::Manifest& after_;
  const bool opens_dicts_;
  // The ranks whose values are being compared. Empty where all ranks agree.
  std::vector<size_t> ranks_;
  std::vector<OtherChange> changes_;
};

}  // namespace

std::vector<OtherChange> DiffStates(const v1::Manifest& before, const v1::Manifest& after) {
  if (before.state().empty() && after.state().empty()) return {};
  const State old_state = WithoutRestoreHints(State::Of(before));
  const State new_state = WithoutRestoreHints(State::Of(after));
  StateComparison comparison(before, after);
  comparison.Compare(before.state().empty() ? nullptr : &old_state,
                     after.state().empty() ? nullptr : &new_state, "");
  return comparison.Take();
}

std::vector<OtherChange> ListPlainValues(const v1::Manifest& manifest) {
  if (manifest.state().empty()) return {};
  const State state = WithoutRestoreHints(State::Of(manifest));
  StateComparison listing(manifest, manifest, /*opens_dicts=*/true);
  listing.Compare(nullptr, &state, "");
  return listing.Take();
}

}  // namespace tensorkeep
