#include "client/formats/numpy/literal.h"

#include <algorithm>

namespace tensorkeep::formats::numpy {
namespace {

void SkipSeparators(std::string_view& rest) {
  rest.remove_prefix(std::min(rest.find_first_not_of(" \t\r\n,:"), rest.size()));
}

std::optional<Literal> TakeLiteral(std::string_view& rest, int depth) {
  constexpr int kMaxDepth = 64;
  constexpr std::string_view kOpening = "([{";
  SkipSeparators(rest);
  // Skip the prefix that Python 2 writes before some strings.
  if (rest.starts_with("u'") || rest.starts_with("b'")) rest.remove_prefix(1);
  if (rest.empty() || depth == kMaxDepth) return std::nullopt;

  Literal literal = {.opening = rest[0]};
  if (literal.opening == '\'' || literal.opening == '"') {
    size_t end = 1;
    while (end < rest.size() && rest[end] != literal.opening) end += rest[end] == '\\' ? 2 : 1;
    if (end >= rest.size()) return std::nullopt;
    literal.text = rest.substr(1, end - 1);
    rest.remove_prefix(end + 1);
  } else if (const size_t kind = kOpening.find(literal.opening); kind != std::string_view::npos) {
    rest.remove_prefix(1);
    for (SkipSeparators(rest); !rest.starts_with(")]}"[kind]); SkipSeparators(rest)) {
      std::optional<Literal> item = TakeLiteral(rest, depth + 1);
      if (!item) return std::nullopt;
      literal.items.push_back(*std::move(item));
    }
    rest.remove_prefix(1);
  } else {
    literal = {.text = rest.substr(0, rest.find_first_of(" \t\r\n,:)]}"))};
    if (literal.text.empty()) return std::nullopt;
    rest.remove_prefix(literal.text.size());
  }
  return literal;
}

}  // namespace

std::optional<Literal> Literal::Parse(std::string_view text) { return TakeLiteral(text, 0); }

const Literal* Literal::Find(std::string_view key) const {
  for (size_t i = 0; opening == '{' && i + 1 < items.size(); i += 2) {
    if (items[i].text == key) return &items[i + 1];
  }
  return nullptr;
}

}  // namespace tensorkeep::formats::numpy
