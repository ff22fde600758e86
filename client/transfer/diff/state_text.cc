#include "client/transfer/diff/state_text.h"

#include <algorithm>

#include <absl/strings/escaping.h>

#include "core/base/text.h"
#include "core/manifest/manifest.h"

namespace tensorkeep {
namespace {

constexpr size_t kMostTextBytes = 120;

// Returns the name of the blob or view that the node refers to, or null for any other node.
const std::string* TensorNameOf(const v1::Manifest& manifest, const v1::StateNode& node) {
  if (node.has_blob()) return &BlobAt(manifest, node.blob()).name();
  return node.has_view() ? &manifest.views(static_cast<int>(node.view())).name() : nullptr;
}

std::string TextOfPlain(const v1::StateNode& node) {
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

// Returns NAME from a string node that holds "MODULE:NAME".
std::string ClassNameIn(const State& state) {
  const std::string& name = state.node().string_value();
  return Printable(name.substr(name.find(':') + 1, kMostTextBytes));
}

void Append(const v1::Manifest& manifest, const State& state, std::string& text) {
  const v1::StateNode& node = state.node();
  const std::vector<State>& children = state.children();
  const std::string& tag = node.tagged().tag();
  if (const std::string* name = TensorNameOf(manifest, node)) {
    text += "tensor " + Quoted(*name);
  } else if (tag == tags::kEnum && children.size() == 3) {
    text += fmt::format("<{}.{}: ", ClassNameIn(children[1]),
                        Printable(children[2].node().string_value()));
    Append(manifest, children[0], text);
    text += '>';
  } else if ((tag == tags::kRecord || tag == tags::kSubtype) && children.size() > 1) {
    text += ClassNameIn(children[1]) + '(';
    Append(manifest, children[0], text);
    text += ')';
  } else if (node.has_tagged() || node.has_tuple() || node.has_list() || node.has_map() ||
             node.has_set()) {
    const bool is_round = node.has_tuple() || node.has_tagged();
    const std::string_view brackets = node.has_list() ? "[]" : (is_round ? "()" : "{}");
    text += Printable(tag) + brackets[0];
    for (size_t i = 0; i < children.size() && text.size() <= kMostTextBytes; ++i) {
      if (i > 0) text += node.has_map() && i % 2 == 1 ? ": " : ", ";
      Append(manifest, children[i], text);
    }
    text += brackets[1];
  } else {
    text += TextOfPlain(node);
  }
}

}  // namespace

std::string DescribeValue(const v1::Manifest& manifest, const State& state) {
  std::string text;
  Append(manifest, state, text);
  if (text.size() <= kMostTextBytes) return text;
  return Printable(text.substr(0, kMostTextBytes)) + "...";
}

std::string IdentifyValue(const v1::Manifest& manifest, const State& state) {
  if (const std::string* name = TensorNameOf(manifest, state.node()))
    return fmt::format("T{}:{}", name->size(), *name);
  std::vector<std::string> parts;
  for (const State& child : state.children()) parts.push_back(IdentifyValue(manifest, child));
  if (state.node().has_set()) std::ranges::sort(parts);
  const std::string node = state.node().SerializeAsString();
  std::string identity = fmt::format("N{}:{}", node.size(), node);
  for (const std::string& part : parts) identity += part;
  return identity;
}

}  // namespace tensorkeep
