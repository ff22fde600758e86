#include "core/config/setting.h"

#include <algorithm>
#include <cstdlib>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>

#include "core/base/text.h"

namespace tensorkeep {

std::function<Status(std::string_view)> Into(std::string& field) {
  return [&field](std::string_view text) {
    field = text;
    return OkStatus();
  };
}

std::function<Status(std::string_view)> Into(bool& field) {
  return [&field](std::string_view text) {
    return absl::SimpleAtob(std::string(text), &field)
               ? OkStatus()
               : Invalid("{} is neither true nor false", Quoted(text));
  };
}

std::function<Status(std::string_view)> Into(std::optional<bool>& field) {
  return [&field](std::string_view text) { return Into(field.emplace())(text); };
}

std::string Variable(const std::string& name, const std::string& otherwise) {
  const char* const found = std::getenv(name.c_str());
  // An environment file that was saved on Windows leaves a carriage return.
  const std::string value(absl::StripAsciiWhitespace(found == nullptr ? "" : found));
  return value.empty() ? otherwise : value;
}

Status ApplyEnvironment(std::string_view prefix, std::span<const Setting> settings) {
  for (const Setting& setting : settings) {
    std::string variable = std::string(prefix) + absl::AsciiStrToUpper(setting.name);
    std::ranges::replace(variable, '-', '_');
    const std::string value = Variable(variable);
    if (!value.empty()) TK_RETURN_IF_ERROR(Annotate(setting.set(value), variable));
  }
  return OkStatus();
}

}  // namespace tensorkeep
