#include "core/base/text.h"

#include <fnmatch.h>

#include <array>
#include <bit>

#include <fmt/core.h>

namespace tensorkeep {
namespace {

struct Character {
  char32_t code = 0;
  size_t size = 0;  // Zero if the bytes are not UTF-8.
};

Character FirstCharacter(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  const size_t size = std::countl_one(lead);
  if (size == 0) return {lead, 1};
  if (size == 1 || size > 4 || size > text.size()) return {};

  char32_t code = lead & (0x7FU >> size);
  for (size_t i = 1; i < size; ++i) {
    const auto next = static_cast<unsigned char>(text[i]);
    if ((next & 0xC0) != 0x80) return {};
    code = code << 6 | (next & 0x3F);
  }
  constexpr std::array<char32_t, 3> kLeastOfSize = {0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
  if (code < kLeastOfSize[size - 2] || code > 0x10FFFF || surrogate) return {};
  return {code, size};
}

// Whether `code` is a C0 or C1 control, a line separator or a bidirectional control.
bool IsControl(char32_t code) {
  return code < 0x20 || (code >= 0x7F && code <= 0x9F) || (code >= 0x2028 && code <= 0x202E) ||
         (code >= 0x2066 && code <= 0x2069);
}

}  // namespace

bool IsUtf8(std::string_view text) {
  while (!text.empty()) {
    const size_t size = FirstCharacter(text).size;
    if (size == 0) return false;
    text.remove_prefix(size);
  }
  return true;
}

std::string Printable(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    const Character character = FirstCharacter(text);
    if (character.size == 0 || IsControl(character.code)) {
      out += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
      text.remove_prefix(1);
    } else {
      out += text.substr(0, character.size);
      text.remove_prefix(character.size);
    }
  }
  return out;
}

std::string Quoted(std::string_view text) {
  constexpr size_t kLongest = 200;
  return fmt::format("\"{}{}\"", Printable(text.substr(0, kLongest)),
                     text.size() > kLongest ? "..." : "");
}

bool MatchesGlob(const std::string& glob, std::string_view name) {
  return glob == name || fnmatch(glob.c_str(), std::string(name).c_str(), 0) == 0;
}

std::string Counted(uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace tensorkeep
