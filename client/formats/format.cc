#include "client/formats/format.h"

#include <algorithm>
#include <array>

#include <absl/strings/ascii.h>

#include "client/formats/safetensors/safetensors.h"

namespace tensorkeep::formats {
namespace {

constexpr std::array kFormats = {&safetensors::kFormat};

template <typename Predicate>
const Format* FirstFormat(Predicate predicate) {
  const auto found = std::ranges::find_if(kFormats, predicate);
  return found == kFormats.end() ? nullptr : *found;
}

}  // namespace

const Format* FormatNamed(std::string_view name) {
  return FirstFormat([&](const Format* format) { return format->name == name; });
}

const Format* FormatOfExtension(const Path& path) {
  const std::string extension = absl::AsciiStrToLower(path.extension().string());
  return FirstFormat([&](const Format* format) { return format->extension == extension; });
}

const Format* FormatOfContent(Bytes head) {
  return FirstFormat([&](const Format* format) { return format->recognize(head); });
}

std::string FormatNames() {
  std::string names;
  for (const Format* format : kFormats)
    names += fmt::format("{}{}", names.empty() ? "" : ", ", format->name);
  return names;
}

}  // namespace tensorkeep::formats
