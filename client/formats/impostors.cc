#include "client/formats/impostors.h"

#include <algorithm>
#include <utility>

#include <absl/strings/ascii.h>

namespace tensorkeep::formats {
namespace {

constexpr std::string_view kWebPage =
    "an HTML page, probably an error or a login page; download the file again";

// By how they begin, in lower case.
constexpr std::pair<std::string_view, std::string_view> kImpostors[] = {
    {"version https://git-lfs",
     "a Git LFS pointer, not the file that it points to; run `git lfs pull`"},
    {"<!doctype html", kWebPage},
    {"<html", kWebPage},
    {"<?xml", "an XML document, probably a storage service's error; download the file again"},
    {"{\"error", "a service's error message in JSON; download the file again"},
    {"pk\x03\x04", "a zip archive, such as a PyTorch or NumPy file"},
    {"\x80\x02", "a Python pickle, such as an old PyTorch file"},
    {"gguf", "a GGUF file"},
    {"\x93numpy", "a NumPy array"},
    {"\x1f\x8b\x08", "compressed with gzip; unpack it first"},
};

}  // namespace

std::optional<std::string_view> DescribeImpostor(Bytes head) {
  if (head.empty()) return "empty";
  if (std::ranges::all_of(head, [](std::byte byte) { return byte == std::byte{0}; })) {
    return "all zeros at its start, as after a download that never finished";
  }
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  std::string_view text = AsText(head);
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  const std::string start =
      absl::AsciiStrToLower(absl::StripLeadingAsciiWhitespace({text.data(), text.size()}));
  for (const auto& [prefix, description] : kImpostors) {
    if (start.starts_with(prefix)) return description;
  }
  return std::nullopt;
}

}  // namespace tensorkeep::formats
