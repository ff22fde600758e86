#include "client/transfer/plain_state.h"

#include <algorithm>

#include <absl/container/flat_hash_set.h>

#include "core/text.h"

namespace tensorkeep {
namespace {

class Simplifier {
 public:
  explicit Simplifier(const v1::Manifest& manifest) : manifest_(manifest) {}

  bool ranks_differ() const { return ranks_differ_; }
  bool dropped_a_class() const { return dropped_a_class_; }
  const absl::flat_hash_set<std::string_view>& of_other_ranks() const { return of_other_ranks_; }

  State Simplify(const State& state) {
    const std::string& tag = state.node().tagged().tag();
    const std::vector<State>& children = state.children();
    if (children.empty()) return state;
    if (tag == tags::kByRank) {
      constexpr size_t kSecondValue = 4;
      for (size_t i = kSecondValue; i < children.size(); ++i) NoteOtherRanks(children[i]);
      return Simplify(children[0]);
    }
    if (tag == tags::kOptimizer || tag == tags::kPlaced || tag == tags::kStrided)
      return Simplify(children[0]);
    if (tag == tags::kSubtype || tag == tags::kConfig || tag == tags::kComposite) {
      State contents = Simplify(children[0]);
      if (tag != tags::kComposite || !contents.node().has_map()) {
        dropped_a_class_ = true;
        return contents;
      }
      return state.WithChildren(SimplifyAll(children, std::move(contents)));
    }
    return state.WithChildren(SimplifyAll(children, Simplify(children[0])));
  }

 private:
  std::vector<State> SimplifyAll(const std::vector<State>& children, State first) {
    std::vector<State> simple;
    simple.reserve(children.size());
    simple.push_back(std::move(first));
    for (size_t i = 1; i < children.size(); ++i) simple.push_back(Simplify(children[i]));
    return simple;
  }

  void NoteOtherRanks(const State& state) {
    ranks_differ_ = true;
    const v1::StateNode& node = state.node();
    if (node.has_blob()) of_other_ranks_.insert(BlobAt(manifest_, node.blob()).name());
    if (node.has_view())
      of_other_ranks_.insert(manifest_.views(static_cast<int>(node.view())).name());
    for (const State& child : state.children()) NoteOtherRanks(child);
  }

  const v1::Manifest& manifest_;
  absl::flat_hash_set<std::string_view> of_other_ranks_;
  bool ranks_differ_ = false;
  bool dropped_a_class_ = false;
};

}  // namespace

std::vector<std::string> MakePlain(const v1::Manifest& manifest,
                                   const std::vector<std::string>& only, Stock& stock) {
  const auto names_a_rank = [](const std::string& glob) {
    return glob.find(':') != std::string::npos;
  };
  if (!stock.state || std::ranges::any_of(only, names_a_rank)) return {};
  Simplifier simplifier(manifest);
  stock.state = simplifier.Simplify(*stock.state);
  const auto& of_other_ranks = simplifier.of_other_ranks();
  std::erase_if(stock.entries,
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
        "the ranks that saved had different values, and these are rank 0's; --only 'rank1:*' "
        "gives the tensors in which rank 1 differs");
  }
  if (only.empty() && simplifier.dropped_a_class())
    notes.emplace_back("instances of the job's own classes are written as plain ones");
  return notes;
}

}  // namespace tensorkeep
