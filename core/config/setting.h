// One description of a setting serves its flag, its environment variable and its key in a file.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/base/status.h"

namespace tensorkeep {

struct Setting {
  // The flag's name without its dashes, such as "log-level".
  std::string name;
  // The kind of value, such as "SIZE". Empty for a switch, which takes "true" or "false". In a
  // configuration file, a relative "FILE" or "DIR" is resolved against that file's folder.
  std::string takes;
  std::string help;
  std::function<Status(std::string_view)> set;
};

// Returns a function for `Setting::set` that stores the value in `field`, which must outlive it.
std::function<Status(std::string_view)> Into(std::string& field);
std::function<Status(std::string_view)> Into(bool& field);
std::function<Status(std::string_view)> Into(std::optional<bool>& field);
template <typename Field, typename T>
std::function<Status(std::string_view)> Into(Field& field, StatusOr<T> (*parse)(std::string_view)) {
  return [&field, parse](std::string_view text) -> Status {
    TK_ASSIGN_OR_RETURN(field, parse(text));
    return OkStatus();
  };
}

// Returns an environment variable's value without surrounding whitespace, or `otherwise` if it is
// unset or empty.
std::string Variable(const std::string& name, const std::string& otherwise = "");

// Applies each setting whose environment variable is set. With the prefix "TENSORKEEP_",
// "log-level" is read from TENSORKEEP_LOG_LEVEL.
Status ApplyEnvironment(std::string_view prefix, std::span<const Setting> settings);

}  // namespace tensorkeep
