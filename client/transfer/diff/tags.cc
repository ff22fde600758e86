#include "client/transfer/diff/tags.h"

#include <algorithm>
#include <array>
#include <map>

#include "core/base/bytes.h"

namespace tensorkeep {
namespace {

// The positions, among a ByRank node's children, of the list of rank masks and of the second value.
constexpr size_t kHolders = 3;
constexpr size_t kSecondValue = 4;

struct Roles {
  std::string_view tag;
  std::array<std::string_view, 8> of_children;
};

constexpr Roles kRoles[] = {
    {tags::kSubtype, {"", "class", ""}},
    {tags::kRecord, {"", "class"}},
    {tags::kStateOf, {"", "class"}},
    {tags::kComposite,
     {"", "class", "form", "inner names", "dtype", "shape", "requires_grad", "context"}},
    {tags::kPart, {"", "dtype", "shape", "offsets"}},
    {tags::kConfig, {"", "flags", "root", "path"}},
    {tags::kRandomKey, {"", "generator"}},
    {tags::kUninterpreted, {"class", ""}},
    {"collections.deque", {"", "maxlen"}},
};

const State& FirstValueOf(const State& state) {
  const State* first = &state;
  while (DiffersByRank(*first)) first = first->children().data();
  return *first;
}

// Returns `slots` with each key that is a parameter's number replaced by that parameter's name.
State KeyedByNames(const State& slots, const State& names) {
  std::map<int64_t, std::string> by_number;
  for (size_t i = 0; i < 2 * names.node().map(); i += 2) {
    const std::string& lines = FirstValueOf(names.children()[i + 1]).node().string_value();
    // A parameter that is not in the state has a placeholder name such as "#0.1", and keeps its
    // number.
    if (!lines.empty() && !lines.starts_with('#'))
      by_number[names.children()[i].node().int_value()] = lines.substr(0, lines.find('\n'));
  }
  std::vector<State> children = slots.children();
  for (size_t i = 0; i < 2 * slots.node().map(); i += 2) {
    const auto found = by_number.find(children[i].node().int_value());
    if (children[i].node().has_int_value() && found != by_number.end())
      children[i] = State::String(found->second);
  }
  return slots.WithChildren(std::move(children));
}

State StateDictOf(const State& state_dict, const State& names) {
  std::vector<State> children = state_dict.children();
  for (size_t i = 0; i < 2 * state_dict.node().map(); i += 2) {
    if (children[i].node().string_value() == "state")
      children[i + 1] = KeyedByNames(children[i + 1], FirstValueOf(names));
  }
  return state_dict.WithChildren(std::move(children));
}

// Returns the bits of a set of ranks, least significant byte first.
std::string BytesOfMask(const v1::StateNode& mask) {
  constexpr size_t kMostRanks = 1 << 20;
  std::string bytes = mask.big_int_value().substr(0, kMostRanks / 8);
  if (mask.has_int_value()) AppendLittle(static_cast<uint64_t>(mask.int_value()), bytes);
  return bytes;
}

}  // namespace

State WithoutRestoreHints(const State& state) {
  if (state.children().empty()) return state;
  std::vector<State> children;
  children.reserve(state.children().size());
  for (const State& child : state.children()) children.push_back(WithoutRestoreHints(child));

  const std::string& tag = state.node().tagged().tag();
  if (tag == tags::kOptimizer && children.size() > 1) return StateDictOf(children[0], children[1]);
  const bool wraps_a_tensor = state.node().has_tagged() && children.size() == 1 &&
                              (children[0].node().has_blob() || children[0].node().has_view());
  // A ByRank node with one value only records which pipeline stages hold it, which depends on the
  // split.
  const bool has_one_value = tag == tags::kByRank && children.size() == kSecondValue;
  if (wraps_a_tensor || has_one_value || tag == tags::kParameter || tag == tags::kStrided ||
      tag == tags::kPlaced || tag == tags::kKeyOrder) {
    return std::move(children[0]);
  }
  return state.WithChildren(std::move(children));
}

std::optional<std::string_view> RoleOfChild(const State& tagged, size_t index) {
  const Roles* roles = std::ranges::find(kRoles, tagged.node().tagged().tag(), &Roles::tag);
  if (roles == std::end(kRoles) || index >= roles->of_children.size()) return std::nullopt;
  return roles->of_children[index];
}

bool DiffersByRank(const State& state) {
  const std::vector<State>& children = state.children();
  return state.node().tagged().tag() == tags::kByRank && children.size() > kHolders &&
         children[kHolders].children().size() == children.size() - kHolders;
}

std::vector<const State*> ValuesByRank(const State& state) {
  const std::vector<State>& masks = state.children()[kHolders].children();
  std::vector<const State*> values;
  for (size_t i = 0; i < masks.size(); ++i) {
    const std::string bytes = BytesOfMask(masks[i].node());
    for (size_t rank = 0; rank < 8 * bytes.size(); ++rank) {
      if ((static_cast<uint8_t>(bytes[rank / 8]) >> rank % 8 & 1) == 0) continue;
      values.resize(std::max(values.size(), rank + 1));
      values[rank] = &state.children()[i == 0 ? 0 : kSecondValue + i - 1];
    }
  }
  return values;
}

}  // namespace tensorkeep
