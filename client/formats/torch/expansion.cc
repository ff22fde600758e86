#include "client/formats/torch/expansion.h"

#include <algorithm>

#include <absl/container/flat_hash_map.h>

#include "core/limits.h"
#include "core/state.h"

namespace tensorkeep::formats::torch {
namespace {

struct TreeSize {
  uint64_t nodes = 1;
  uint64_t bytes = 0;
  // Zero while the value is being measured.
  uint64_t height = 1;
};

class Measurer {
 public:
  StatusOr<TreeSize> Measure(const pickle::Value& value, uint64_t depth) {
    TreeSize size = {.bytes = value.text.size()};
    const bool is_other_object = value.Is(pickle::Value::Kind::kObject) && !IsPlainObject(value);
    if (value.items.empty() || is_other_object) return size;
    if (const auto [known, is_new] = sizes_.try_emplace(&value, TreeSize{.height = 0}); !is_new) {
      if (known->second.height == 0)
        return Invalid("the pickle nests without end: a container holds itself");
      return depth + known->second.height > kMaxDepth ? StatusOr<TreeSize>(TooDeep())
                                                      : known->second;
    }
    if (depth == kMaxDepth) return TooDeep();

    for (const pickle::Value* item : value.items) {
      TK_ASSIGN_OR_RETURN(const TreeSize inner, Measure(*item, depth + 1));
      size = {size.nodes + inner.nodes, size.bytes + inner.bytes,
              std::max(size.height, inner.height + 1)};
      if (size.nodes > kMaxStateNodes || size.bytes > kMaxManifestBytes) {
        return Invalid("the pickle expands past the limit of {} values, or of 1 GiB, for a state",
                       kMaxStateNodes);
      }
    }
    return sizes_[&value] = size;
  }

 private:
  // Some objects take more levels than their nodes do. CheckManifest applies the exact limit.
  static constexpr uint64_t kMaxDepth = 2 * kMaxStateDepth;

  static Status TooDeep() {
    return Invalid("the pickle nests deeper than the limit of {} levels", kMaxStateDepth);
  }

  absl::flat_hash_map<const pickle::Value*, TreeSize> sizes_;
};

}  // namespace

bool IsPlainObject(const pickle::Value& value) {
  constexpr std::string_view kCallees[] = {
      tags::kOrderedDict, tags::kCounter, tags::kFrozenSet, tags::kByteArray, tags::kComplex,
      tags::kSize,        tags::kDevice,  "builtins.set",   "builtins.bytes", "_codecs.encode"};
  return std::ranges::find(kCallees, value.callee()) != std::end(kCallees);
}

Status CheckExpansion(const pickle::Value& root) { return Measurer().Measure(root, 0).status(); }

}  // namespace tensorkeep::formats::torch
