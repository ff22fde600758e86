#include "client/formats/torch/expansion.h"

#include <algorithm>

#include <absl/container/flat_hash_map.h>

#include "core/base/limits.h"
#include "core/manifest/state.h"

namespace tensorkeep::formats::torch {
namespace {

struct TreeSize {
  uint64_t nodes = 1;
  uint64_t bytes = 0;
  // Objects are counted apart because each may be a tensor, which costs far more than a node and
  // whose name repeats the keys above it.
  uint64_t objects = 0;
  // Zero while the value is being measured.
  uint64_t height = 1;
};

class TreeMeasurer {
 public:
  explicit TreeMeasurer(uint64_t own_size)
      : max_nodes_(std::min(kMaxStateNodes, 2 * kMiB + 16 * own_size)),
        max_bytes_(std::min(kMaxManifestBytes, 64 * kMiB + 16 * own_size)),
        max_objects_(64 * kKiB + own_size) {}

  StatusOr<TreeSize> Measure(const pickle::Value& value, uint64_t depth) {
    TreeSize size = {.bytes = value.text.size()};
    using enum pickle::Value::Kind;
    const bool is_other_object = value.Is(kObject) && !IsPlainObject(value);
    size.objects =
        is_other_object || value.Is(kGlobal) || value.Is(kPersistent) || value.Is(kTooLong) ? 1 : 0;
    if (value.items.empty() || is_other_object) return size;
    if (const auto [known, is_new] = sizes_.try_emplace(&value, TreeSize{.height = 0}); !is_new) {
      if (known->second.height == 0) {
        loops_.insert(&value);
        return TreeSize{.objects = 1};
      }
      return depth + known->second.height > kMaxDepth ? StatusOr<TreeSize>(TooDeep())
                                                      : known->second;
    }
    if (depth == kMaxDepth) return TooDeep();

    for (uint64_t key_bytes = 0; const pickle::Value* item : value.items) {
      TK_ASSIGN_OR_RETURN(const TreeSize inner, Measure(*item, depth + 1));
      size = {size.nodes + inner.nodes, size.bytes + inner.bytes + inner.objects * key_bytes,
              size.objects + inner.objects, std::max(size.height, inner.height + 1)};
      key_bytes = value.entries().empty() ? 0 : item->text.size();
      if (size.nodes > max_nodes_ || size.objects > max_objects_ || size.bytes > max_bytes_) {
        return Invalid(
            "the pickle expands past the limit for one of its size: {} values, {} objects, or {} "
            "bytes",
            max_nodes_, max_objects_, max_bytes_);
      }
    }
    return sizes_[&value] = loops_.contains(&value) ? TreeSize{.objects = 1} : size;
  }

  ValueSet TakeLoops() { return std::move(loops_); }

 private:
  // Some objects take more levels than their nodes do. CheckManifest applies the exact limit.
  static constexpr uint64_t kMaxDepth = 2 * kMaxStateDepth;

  static Status TooDeep() {
    return Invalid("the pickle nests deeper than the limit of {} levels", kMaxStateDepth);
  }

  const uint64_t max_nodes_;
  const uint64_t max_bytes_;
  const uint64_t max_objects_;
  absl::flat_hash_map<const pickle::Value*, TreeSize> sizes_;
  ValueSet loops_;
};

}  // namespace

bool IsPlainObject(const pickle::Value& value) {
  constexpr std::string_view kCallees[] = {
      tags::kOrderedDict, tags::kCounter, tags::kFrozenSet, tags::kByteArray, tags::kComplex,
      tags::kSize,        tags::kDevice,  "builtins.set",   "builtins.bytes", "_codecs.encode"};
  return std::ranges::find(kCallees, value.callee()) != std::end(kCallees);
}

StatusOr<ValueSet> CheckExpansion(const pickle::Pickle& pickle) {
  uint64_t own_size = 0;
  for (const pickle::Value& value : pickle.values)
    own_size += value.items.size() + value.text.size();
  TreeMeasurer measurer(own_size);
  TK_RETURN_IF_ERROR(measurer.Measure(*pickle.root, 0).status());
  return measurer.TakeLoops();
}

}  // namespace tensorkeep::formats::torch
