// The state tree: the plain values around a checkpoint's tensors, and the structure that holds
// both.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/base/status.h"
#include "tensorkeep/v1/manifest.pb.h"

namespace tensorkeep {

// The tags that stand for Python's and PyTorch's types, with the children of each.
namespace tags {
inline constexpr std::string_view kOrderedDict = "collections.OrderedDict";  // Items, attributes.
inline constexpr std::string_view kCounter = "collections.Counter";          // Items.
inline constexpr std::string_view kFrozenSet = "builtins.frozenset";         // A set.
inline constexpr std::string_view kByteArray = "builtins.bytearray";         // Bytes.
inline constexpr std::string_view kComplex = "builtins.complex";             // Two floats.
inline constexpr std::string_view kSize = "torch.Size";                      // A tuple.
inline constexpr std::string_view kDtype = "torch.dtype";                    // "float32".
inline constexpr std::string_view kDevice = "torch.device";           // "cuda", and any index.
inline constexpr std::string_view kParameter = "torch.nn.Parameter";  // A tensor.
inline constexpr std::string_view kArray = "numpy.ndarray";           // A tensor.
inline constexpr std::string_view kPerRank = "tensorkeep.PerRank";    // A list, by rank.
// For each of the following tags, the first child is the value. docs/stored-format.md describes the
// other children.
inline constexpr std::string_view kByRank = "tensorkeep.ByRank";
inline constexpr std::string_view kOptimizer = "tensorkeep.Optimizer";
inline constexpr std::string_view kPlaced = "tensorkeep.Placed";
inline constexpr std::string_view kStrided = "tensorkeep.Strided";
inline constexpr std::string_view kKeyOrder = "tensorkeep.KeyOrder";
inline constexpr std::string_view kStateOf = "tensorkeep.StateOf";
inline constexpr std::string_view kSubtype = "tensorkeep.Subtype";
inline constexpr std::string_view kRecord = "tensorkeep.Record";
inline constexpr std::string_view kEnum = "tensorkeep.Enum";
inline constexpr std::string_view kPart = "tensorkeep.Part";
inline constexpr std::string_view kComposite = "tensorkeep.Composite";
inline constexpr std::string_view kRandomKey = "jax.random.key";
inline constexpr std::string_view kConfig = "omegaconf.Container";
// An object that can be restored only from its original file. The children are its class and a map
// of the tensors within it.
inline constexpr std::string_view kUninterpreted = "uninterpreted";
}  // namespace tags

// A node of the state tree, with its children. A default-constructed State is the null value.
class State {
 public:
  static State Bool(bool value);
  static State Int(int64_t value);
  // `bytes` is in two's complement, least significant byte first.
  static State BigInt(std::string bytes);
  static State Float(double value);
  static State String(std::string text);
  static State Binary(std::string bytes);
  static State Blob(uint32_t index);
  static State View(uint32_t index);
  static State List(std::vector<State> items);
  static State Tuple(std::vector<State> items);
  static State Set(std::vector<State> items);
  static State Map(std::vector<std::pair<State, State>> entries);
  static State Tagged(std::string_view tag, std::vector<State> items);

  // Returns the tree of a checked manifest, or the null value if it has none.
  static State Of(const v1::Manifest& manifest);

  // Replaces the manifest's tree.
  void StoreIn(v1::Manifest& manifest) const;

  const v1::StateNode& node() const { return node_; }
  // A map's children alternate between keys and values.
  const std::vector<State>& children() const { return children_; }
  // Returns a copy of this node with other children. Their number must be the same.
  State WithChildren(std::vector<State> children) const;
  // Returns a map's value for `key`, or nullptr if there is none.
  const State* Find(const State& key) const;

  // Floats are compared by their bits, so a NaN equals itself.
  bool operator==(const State& other) const;

 private:
  static State Take(const v1::Manifest& manifest, int& position);
  void AppendTo(v1::Manifest& manifest) const;

  v1::StateNode node_;
  std::vector<State> children_;
};

// Returns how many subtrees follow this node in a manifest's list. A map has two for each entry.
uint64_t ChildCount(const v1::StateNode& node);

// Checks that the manifest's state nodes form one valid tree. Every Source's manifest passes this
// check.
Status CheckStateTree(const v1::Manifest& manifest);

}  // namespace tensorkeep
