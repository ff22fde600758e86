// One description of a setting serves its flag, its environment variable and its key in a file.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "core/base/status.h"

namespace tensorkeep {

struct Setting {
  // Such as "log-level".
  std::string name;
  // What it takes, such as "SIZE". Empty for a switch, which takes "true" or "false". In a file,
  // a "FILE" or a "DIR" starts from that file's folder.
  std::string takes;
  std::string help;
  std::function<Status(std::string_view)> set;
};

// For `Setting::set`. `field` must outlive the result.
std::function<Status(std::string_view)> Into(std::string& field);
std::function<Status(std::string_view)> Into(bool& field);
template <typename Field, typename T>
std::function<Status(std::string_view)> Into(Field& field, StatusOr<T> (*parse)(std::string_view)) {
  return [&field, parse](std::string_view text) -> Status {
    TK_ASSIGN_OR_RETURN(field, parse(text));
    return OkStatus();
  };
}

// Without spaces around it. One that is empty counts as absent.
std::string Variable(const std::string& name, const std::string& otherwise = "");

// "log-level" is read from PREFIXLOG_LEVEL.
Status ApplyEnvironment(std::string_view prefix, std::span<const Setting> settings);

}  // namespace tensorkeep
