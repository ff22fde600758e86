#include "core/manifest/state.h"

#include "core/base/limits.h"
#include "core/base/text.h"

namespace tensorkeep {

uint64_t ChildCount(const v1::StateNode& node) {
  // At most one of these is set. A count too large to double is too large for any tree.
  const uint64_t entries = std::min(node.map(), uint64_t{1} << 62);
  return node.list() + node.tuple() + node.set() + 2 * entries + node.tagged().children();
}

namespace {

Status CheckNode(const v1::Manifest& manifest, const v1::StateNode& node) {
  const uint64_t size =
      node.string_value().size() + node.bytes_value().size() + node.big_int_value().size();
  if (size > kMaxStateValueBytes) {
    return Invalid("a value has {} bytes; the limit is {}, so make it a blob", size,
                   kMaxStateValueBytes);
  }
  if (node.tagged().tag().size() > kMaxNameBytes) {
    return Invalid("a tag exceeds the limit of {} bytes", kMaxNameBytes);
  }
  if (!IsUtf8(node.string_value()) || !IsUtf8(node.tagged().tag()))
    return Invalid("a string is not UTF-8");
  if (node.has_blob() && std::cmp_greater_equal(node.blob(), manifest.blobs_size())) {
    return Invalid("there is no blob {}", node.blob());
  }
  if (node.has_view() && std::cmp_greater_equal(node.view(), manifest.views_size())) {
    return Invalid("there is no view {}", node.view());
  }
  return OkStatus();
}

Status CheckNodes(const v1::Manifest& manifest) {
  // For each open container, the number of children that have yet to appear.
  std::vector<uint64_t> lacking = {1};
  for (const v1::StateNode& node : manifest.state()) {
    if (lacking.empty()) return Invalid("nodes follow the end of the tree");
    if (lacking.size() > kMaxStateDepth)
      return Invalid("it is deeper than the limit of {}", kMaxStateDepth);
    TK_RETURN_IF_ERROR(CheckNode(manifest, node));
    --lacking.back();
    lacking.push_back(ChildCount(node));
    while (!lacking.empty() && lacking.back() == 0) lacking.pop_back();
  }
  return lacking.empty() ? OkStatus() : Invalid("it ends inside a container");
}

}  // namespace

State State::Bool(bool value) {
  State state;
  state.node_.set_bool_value(value);
  return state;
}

State State::Int(int64_t value) {
  State state;
  state.node_.set_int_value(value);
  return state;
}

State State::BigInt(std::string bytes) {
  State state;
  state.node_.set_big_int_value(std::move(bytes));
  return state;
}

State State::Float(double value) {
  State state;
  state.node_.set_float_value(value);
  return state;
}

State State::String(std::string text) {
  State state;
  state.node_.set_string_value(std::move(text));
  return state;
}

State State::Binary(std::string bytes) {
  State state;
  state.node_.set_bytes_value(std::move(bytes));
  return state;
}

State State::Blob(uint32_t index) {
  State state;
  state.node_.set_blob(index);
  return state;
}

State State::View(uint32_t index) {
  State state;
  state.node_.set_view(index);
  return state;
}

State State::List(std::vector<State> items) {
  State state;
  state.node_.set_list(items.size());
  state.children_ = std::move(items);
  return state;
}

State State::Tuple(std::vector<State> items) {
  State state = List(std::move(items));
  state.node_.set_tuple(state.children_.size());
  return state;
}

State State::Set(std::vector<State> items) {
  State state = List(std::move(items));
  state.node_.set_set(state.children_.size());
  return state;
}

State State::Map(std::vector<std::pair<State, State>> entries) {
  State state;
  state.node_.set_map(entries.size());
  for (auto& [key, value] : entries) {
    state.children_.push_back(std::move(key));
    state.children_.push_back(std::move(value));
  }
  return state;
}

State State::Tagged(std::string_view tag, std::vector<State> items) {
  State state = List(std::move(items));
  state.node_.mutable_tagged()->set_tag(std::string(tag));
  state.node_.mutable_tagged()->set_children(state.children_.size());
  return state;
}

State State::Of(const v1::Manifest& manifest) {
  int position = 0;
  return manifest.state().empty() ? State() : Take(manifest, position);
}

State State::Take(const v1::Manifest& manifest, int& position) {
  State state;
  state.node_ = manifest.state(position++);
  for (uint64_t i = ChildCount(state.node_); i > 0; --i) {
    state.children_.push_back(Take(manifest, position));
  }
  return state;
}

void State::StoreIn(v1::Manifest& manifest) const {
  manifest.clear_state();
  AppendTo(manifest);
}

void State::AppendTo(v1::Manifest& manifest) const {
  *manifest.add_state() = node_;
  for (const State& child : children_) child.AppendTo(manifest);
}

State State::WithChildren(std::vector<State> children) const {
  State state;
  state.node_ = node_;
  state.children_ = std::move(children);
  return state;
}

const State* State::Find(const State& key) const {
  for (size_t i = 0; i < node_.map(); ++i) {
    if (children_[2 * i] == key) return &children_[2 * i + 1];
  }
  return nullptr;
}

bool State::operator==(const State& other) const {
  return node_.SerializeAsString() == other.node_.SerializeAsString() &&
         children_ == other.children_;
}

Status CheckStateTree(const v1::Manifest& manifest) {
  return manifest.state().empty() ? OkStatus() : Annotate(CheckNodes(manifest), "the state tree");
}

}  // namespace tensorkeep
