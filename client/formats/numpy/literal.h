// The Python literals of an .npy header: strings, words, and brackets around those.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

namespace tensorkeep::formats::numpy {

// Points into the text that it was parsed from.
struct Literal {
  // Parses the literal at the start of `text`. Returns nullopt if there is none, or it nests too
  // deeply.
  static std::optional<Literal> Parse(std::string_view text);

  // A dict's value for `key`, or null.
  const Literal* Find(std::string_view key) const;

  // The opening bracket or quote; zero for a word, such as True or 25L.
  char opening = 0;
  // The word, or the string without its quotes.
  std::string_view text;
  // The items within brackets. A dict's alternate between keys and values.
  std::vector<Literal> items;
};

}  // namespace tensorkeep::formats::numpy
