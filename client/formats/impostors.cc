#include "client/formats/impostors.h"

#include <utility>

#include <absl/strings/ascii.h>

namespace tensorkeep::formats {
namespace {

constexpr Impostor kWebPage = {
    "an HTML page, probably an error or a login page; download the file again", true};
constexpr Impostor kPickle = {"a Python pickle that torch.save did not write, or the start of one"};

// Keyed by the file's first bytes, in lower case.
constexpr std::pair<std::string_view, Impostor> kImpostors[] = {
    {"version https://git-lfs",
     {"a Git LFS pointer, not the file that it points to; run `git lfs pull`", true}},
    {"<!doctype html", kWebPage},
    {"<html", kWebPage},
    {"<?xml",
     {"an XML document, probably a storage service's error; download the file again", true}},
    {"{\"error", {"a service's error message in JSON; download the file again", true}},
    {"\x80\x02", kPickle},
    {"\x80\x03", kPickle},
    {"\x80\x04", kPickle},
    {"\x80\x05", kPickle},
    {"\x89hdf", {"an HDF5 file, as Keras writes them"}},
    {"\x1f\x8b\x08", {"compressed with gzip; unpack it first"}},
};

}  // namespace

std::optional<Impostor> FindImpostor(std::string_view head) {
  constexpr size_t kTarMagicOffset = 257;
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (head.empty()) return Impostor{"empty"};
  if (head.find_first_not_of('\0') >= 512 && head.size() >= 8)
    return Impostor{"all zeros at its start, as after a download that never finished"};
  if (head.size() > kTarMagicOffset && head.substr(kTarMagicOffset).starts_with("ustar"))
    return Impostor{"a tar archive; unpack it first, unless PyTorch 0.1.9 or earlier wrote it"};
  if (head.starts_with(kByteOrderMark)) head.remove_prefix(kByteOrderMark.size());
  const std::string start =
      absl::AsciiStrToLower(absl::StripLeadingAsciiWhitespace({head.data(), head.size()}));
  for (const auto& [prefix, impostor] : kImpostors) {
    if (start.starts_with(prefix)) return impostor;
  }
  return std::nullopt;
}

}  // namespace tensorkeep::formats
