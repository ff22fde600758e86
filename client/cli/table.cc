#include "client/cli/table.h"

#include <algorithm>
#include <cstdio>

#include <fmt/format.h>

#include "core/base/text.h"

namespace tensorkeep::cli {
namespace {

size_t CharacterCount(const std::string& utf8) {
  return std::ranges::count_if(utf8, [](char c) { return (c & 0xC0) != 0x80; });
}

}  // namespace

void PrintLine(std::string_view line) { std::puts(Printable(line).c_str()); }

void PrintNote(std::string_view line) {
  std::fflush(stdout);
  std::fputs(fmt::format("tensorkeep: {}\n", Printable(line)).c_str(), stderr);
}

Table::Table(std::vector<std::string> headings) {
  for (std::string& heading : headings) {
    align_right_.push_back(heading.starts_with('>'));
    if (align_right_.back()) heading.erase(0, 1);
  }
  rows_.push_back(std::move(headings));
}

void Table::Add(std::vector<std::string> cells) {
  cells.resize(align_right_.size());
  for (std::string& cell : cells) cell = Printable(cell);
  rows_.push_back(std::move(cells));
}

void Table::Print() const {
  std::vector<size_t> widths(align_right_.size());
  for (size_t column = 0; column < widths.size(); ++column) {
    for (size_t row = 1; row < rows_.size(); ++row)
      widths[column] = std::max(widths[column], CharacterCount(rows_[row][column]));
    if (widths[column] > 0) widths[column] = std::max(widths[column], rows_[0][column].size());
  }
  for (const std::vector<std::string>& row : rows_) {
    std::string line;
    for (size_t column = 0; column < widths.size(); ++column) {
      if (widths[column] == 0) continue;
      line += fmt::format(fmt::runtime(align_right_[column] ? "{:>{}}  " : "{:<{}}  "), row[column],
                          widths[column]);
    }
    line.erase(line.find_last_not_of(' ') + 1);
    if (!line.empty()) PrintLine(line);
  }
}

}  // namespace tensorkeep::cli
