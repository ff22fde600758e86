// Text for people. Control characters in it are shown, never sent to the terminal.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <fmt/core.h>

namespace tensorkeep::cli {

void PrintLine(std::string_view line = "");

// Prints a line on standard error, after the prefix "tensorkeep: ".
void PrintNote(std::string_view line);

template <typename... Args>
void Say(fmt::format_string<Args...> format, Args&&... args) {
  PrintLine(fmt::format(format, std::forward<Args>(args)...));
}

class Table {
 public:
  // A heading that starts with ">" aligns its column to the right. If no heading has any other
  // text, none is printed. A column whose cells are all empty is left out.
  explicit Table(std::vector<std::string> headings);

  void Add(std::vector<std::string> cells);
  void Print() const;

 private:
  std::vector<bool> align_right_;
  std::vector<std::vector<std::string>> rows_;  // The first row holds the headings.
};

}  // namespace tensorkeep::cli
