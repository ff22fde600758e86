#include "client/transfer/pull/plain_state.h"

#include <algorithm>
#include <array>

#include <absl/container/flat_hash_set.h>

#include "core/base/text.h"

namespace tensorkeep {
namespace {

using Names = absl::flat_hash_set<std::string_view>;

// The first child of each of these is a value, and the others only describe it.
constexpr std::array kDescriptions = {tags::kOptimizer, tags::kPlaced,  tags::kStrided,
                                      tags::kKeyOrder,  tags::kStateOf, tags::kRandomKey};
// The first child of each of these is what an instance of some class holds.
constexpr std::array kInstances = {tags::kSubtype, tags::kConfig, tags::kRecord, tags::kEnum};

class StateSimplifier {
 public:
  explicit StateSimplifier(const v1::Manifest& manifest) : manifest_(manifest) {}

  bool ranks_differ() const { return ranks_differ_; }
  bool dropped_a_class() const { return dropped_a_class_; }
  const Names& of_other_ranks() const { return of_other_ranks_; }
  const Names& inner_tensors() const { return inner_tensors_; }

  State Simplify(const State& state) {
    const std::string& tag = state.node().tagged().tag();
    const std::vector<State>& children = state.children();
    if (children.empty()) return state;
    if (tag == tags::kByRank) {
      constexpr size_t kFirstOtherValue = 4;
      ranks_differ_ |= children.size() > kFirstOtherValue;
      for (size_t i = kFirstOtherValue; i < children.size(); ++i)
        AddNames(children[i], of_other_ranks_);
      return Simplify(children[0]);
    }
    State first = Simplify(children[0]);
    if (std::ranges::find(kDescriptions, tag) != kDescriptions.end()) return first;
    if (tag == tags::kComposite) {
      AddNames(first, inner_tensors_);
      // A subclass that wraps a single tensor becomes that tensor. Any other keeps its tag.
      return first.node().has_map() ? State::Tagged(tag, {std::move(first)}) : std::move(first);
    }
    if (std::ranges::find(kInstances, tag) != kInstances.end()) {
      dropped_a_class_ = true;
      return first;
    }
    return state.WithChildren(SimplifyAll(children, std::move(first)));
  }

 private:
  std::vector<State> SimplifyAll(const std::vector<State>& children, State first) {
    std::vector<State> simple;
    simple.reserve(children.size());
    simple.push_back(std::move(first));
    for (size_t i = 1; i < children.size(); ++i) simple.push_back(Simplify(children[i]));
    return simple;
  }

  void AddNames(const State& state, Names& names) const {
    const v1::StateNode& node = state.node();
    if (node.has_blob()) names.insert(BlobAt(manifest_, node.blob()).name());
    if (node.has_view()) names.insert(manifest_.views(static_cast<int>(node.view())).name());
    for (const State& child : state.children()) AddNames(child, names);
  }

  const v1::Manifest& manifest_;
  Names of_other_ranks_;
  Names inner_tensors_;
  bool ranks_differ_ = false;
  bool dropped_a_class_ = false;
};

}  // namespace

std::vector<std::string> SimplifyState(const v1::Manifest& manifest,
                                       const std::vector<std::string>& only,
                                       Candidates& candidates) {
  const auto names_a_rank = [](const std::string& glob) {
    return glob.find(':') != std::string::npos;
  };
  if (!candidates.state || std::ranges::any_of(only, names_a_rank)) return {};
  StateSimplifier simplifier(manifest);
  candidates.state = simplifier.Simplify(*candidates.state);
  const auto& of_other_ranks = simplifier.of_other_ranks();
  std::erase_if(candidates.entries,
                [&](const Entry& entry) { return of_other_ranks.contains(entry.name); });

  const auto is_asked_for = [&](std::string_view other) {
    return std::ranges::any_of(only, [&](const std::string& glob) {
      return MatchesGlob(glob, other.substr(other.find(':') + 1));
    });
  };
  std::vector<std::string> notes;
  if (only.empty() ? simplifier.ranks_differ()
                   : std::ranges::any_of(of_other_ranks, is_asked_for)) {
    notes.emplace_back(
        "the ranks that saved had different values, and these are rank 0's; to get the others' "
        "tensors, pull only the names that match 'rank*:*'");
  }
  const Names& inner = simplifier.inner_tensors();
  if (only.empty() ? !inner.empty() : std::ranges::any_of(inner, is_asked_for))
    notes.emplace_back(
        "a tensor subclass, or a sparse or quantized tensor, is written as the tensors within it");
  if (only.empty() && simplifier.dropped_a_class())
    notes.emplace_back("instances of the job's own classes are written as plain ones");
  return notes;
}

}  // namespace tensorkeep
