#include "core/manifest/rank_parts.h"

#include <algorithm>
#include <optional>

#include "core/base/bytes.h"
#include "core/manifest/state.h"

namespace tensorkeep {

namespace {

// docs/stored-format.md describes these tags.
constexpr std::string_view kByRank = "tensorkeep.ByRank";
constexpr std::string_view kPerRank = "tensorkeep.PerRank";

// A set of ranks, in which bit N stands for rank N.
class RankSet {
 public:
  static bool Has(const v1::StateNode& set, uint32_t rank) {
    if (set.has_int_value()) return rank < 63 && (set.int_value() >> rank & 1) != 0;
    const std::string& bytes = set.big_int_value();
    return rank / 8 < bytes.size() && (bytes[rank / 8] >> rank % 8 & 1) != 0;
  }

  void Add(const v1::StateNode& set) {
    std::string small;
    if (set.has_int_value()) AppendLittle(static_cast<uint64_t>(set.int_value()), small);
    const Bytes added = AsBytes(set.has_int_value() ? small : set.big_int_value());
    bytes_.resize(std::max(bytes_.size(), added.size()));
    const MutableBytes own = AsMutableBytes(bytes_);
    for (size_t i = 0; i < added.size(); ++i) own[i] |= added[i];
  }

  // The last byte is zero, so that the integer is positive.
  v1::StateNode ToNode() const {
    v1::StateNode node;
    node.set_big_int_value(bytes_ + '\0');
    return node;
  }

 private:
  std::string bytes_;
};

std::vector<uint32_t> IndexesOfFalse(const std::vector<bool>& flags) {
  std::vector<uint32_t> indexes;
  for (uint32_t i = 0; i < flags.size(); ++i) {
    if (!flags[i]) indexes.push_back(i);
  }
  return indexes;
}

void SortUnique(std::vector<uint32_t>& numbers) {
  std::ranges::sort(numbers);
  numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
}

// Returns the position of `number` in a sorted list, if it is there.
std::optional<uint32_t> PositionIn(const std::vector<uint32_t>& sorted, uint32_t number) {
  const auto found = std::ranges::lower_bound(sorted, number);
  if (found == sorted.end() || *found != number) return std::nullopt;
  return found - sorted.begin();
}

v1::Manifest WithoutShards(const v1::Manifest& whole) {
  v1::Manifest part;
  *part.mutable_blobs() = whole.blobs();
  *part.mutable_views() = whole.views();
  *part.mutable_state() = whole.state();
  *part.mutable_files() = whole.files();
  *part.mutable_file_ranges() = whole.file_ranges();
  part.set_folder(whole.folder());
  part.set_writer_byte_order(whole.writer_byte_order());
  return part;
}

}  // namespace

// Copies the state tree without other ranks' values. A node that does not have the expected form is
// copied as it is.
class RankParts::Pruner {
 public:
  Pruner(const v1::Manifest& whole, const std::vector<uint32_t>& ends, uint32_t rank,
         uint32_t world_size, v1::Manifest& part)
      : whole_(whole), ends_(ends), rank_(rank), world_size_(world_size), part_(part) {}

  void Copy(uint32_t position) {
    const v1::StateNode& node = At(position);
    if (node.tagged().tag() == kByRank && CopyOwnAlternative(position)) return;
    if (node.tagged().tag() == kPerRank && CopyOwnElement(position)) return;
    *part_.add_state() = node;
    for (uint32_t child = position + 1; child < ends_[position]; child = ends_[child]) Copy(child);
  }

 private:
  const v1::StateNode& At(uint32_t position) const {
    return whole_.state(static_cast<int>(position));
  }

  std::vector<uint32_t> ChildrenOf(uint32_t position) const {
    std::vector<uint32_t> children;
    for (uint32_t child = position + 1; child < ends_[position]; child = ends_[child])
      children.push_back(child);
    return children;
  }

  void AddTag(std::string_view tag, uint64_t children) {
    v1::StateNode::Tagged& tagged = *part_.add_state()->mutable_tagged();
    tagged.set_tag(std::string(tag));
    tagged.set_children(children);
  }

  // The children are the first value, the world size, the scope, the holders and the other values.
  bool CopyOwnAlternative(uint32_t position) {
    const std::vector<uint32_t> children = ChildrenOf(position);
    if (children.size() < 5 || At(children[1]).int_value() != world_size_) return false;
    const std::vector<uint32_t> holders = ChildrenOf(children[3]);
    const auto own = std::ranges::find_if(
        holders, [&](uint32_t holder) { return RankSet::Has(At(holder), rank_); });
    if (holders.size() != children.size() - 3 || own == holders.end()) return false;
    RankSet others;
    for (const uint32_t holder : holders) {
      if (holder != *own) others.Add(At(holder));
    }
    AddTag(kByRank, 5);
    Copy(own == holders.begin() ? children[0] : children[3 + (own - holders.begin())]);
    Copy(children[1]);
    Copy(children[2]);
    part_.add_state()->set_list(2);
    Copy(*own);
    *part_.add_state() = others.ToNode();
    part_.add_state();
    return true;
  }

  bool CopyOwnElement(uint32_t position) {
    if (At(position).tagged().children() != 1 || At(position + 1).list() != world_size_ ||
        world_size_ == 1)
      return false;
    AddTag(kPerRank, 2);
    part_.add_state()->set_list(1);
    Copy(ChildrenOf(position + 1)[rank_]);
    part_.add_state()->set_int_value(world_size_);
    return true;
  }

  const v1::Manifest& whole_;
  const std::vector<uint32_t>& ends_;
  const uint32_t rank_;
  const uint32_t world_size_;
  v1::Manifest& part_;
};

RankParts::RankParts(const v1::Manifest& manifest) : ends_(manifest.state_size()) {
  std::vector<bool> has_blob(manifest.blobs_size());
  std::vector<bool> has_view(manifest.views_size());
  // Backwards, so that the ends of a node's children are known.
  for (int position = manifest.state_size() - 1; position >= 0; --position) {
    const v1::StateNode& node = manifest.state(position);
    uint32_t end = position + 1;
    for (uint64_t i = ChildCount(node); i > 0; --i) end = ends_[end];
    ends_[position] = end;
    if (node.has_blob()) has_blob[node.blob()] = true;
    if (node.has_view()) has_view[node.view()] = true;
  }
  loose_blobs_ = IndexesOfFalse(has_blob);
  loose_views_ = IndexesOfFalse(has_view);
}

RankPart RankParts::For(const v1::Manifest& manifest, uint32_t rank, uint32_t world_size) const {
  if (ends_.empty() || !manifest.files().empty() || rank >= world_size)
    return {WithoutShards(manifest)};
  RankPart part = {.blob_indexes = loose_blobs_};
  part.manifest.set_writer_byte_order(manifest.writer_byte_order());
  Pruner(manifest, ends_, rank, world_size, part.manifest).Copy(0);

  std::vector<uint32_t> views = loose_views_;
  for (const v1::StateNode& node : part.manifest.state()) {
    if (node.has_blob()) part.blob_indexes.push_back(node.blob());
    if (node.has_view()) views.push_back(node.view());
  }
  SortUnique(part.blob_indexes);
  SortUnique(views);
  for (const uint32_t blob : part.blob_indexes)
    *part.manifest.add_blobs() = manifest.blobs(static_cast<int>(blob));
  for (const uint32_t index : views) {
    v1::View& view = *part.manifest.add_views() = manifest.views(static_cast<int>(index));
    const std::optional<uint32_t> blob = PositionIn(part.blob_indexes, view.blob());
    // The rank's tensor is tied to one of another rank's.
    if (!blob) return {WithoutShards(manifest)};
    view.set_blob(*blob);
  }
  for (v1::StateNode& node : *part.manifest.mutable_state()) {
    if (node.has_blob()) node.set_blob(PositionIn(part.blob_indexes, node.blob()).value_or(0));
    if (node.has_view()) node.set_view(PositionIn(views, node.view()).value_or(0));
  }
  if (part.manifest.blobs_size() == manifest.blobs_size()) part.blob_indexes.clear();
  return part;
}

uint64_t RankParts::MemoryBytes() const {
  return sizeof(uint32_t) * (ends_.size() + loose_blobs_.size() + loose_views_.size());
}

}  // namespace tensorkeep
