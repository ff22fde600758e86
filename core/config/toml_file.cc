#include "core/config/toml_file.h"

#include <algorithm>
#include <set>

#define TOML_ENABLE_FORMATTERS 0
#define TOML_EXCEPTIONS 0
#include <toml++/toml.h>

#include "core/base/text.h"
#include "core/config/text_file.h"

namespace tensorkeep {
namespace {

Status AddKey(const toml::key& key, const toml::node& value, TomlTable& table) {
  std::string text;
  if (value.is_string()) {
    text = value.as_string()->get();
  } else if (value.is_boolean()) {
    text = value.as_boolean()->get() ? "true" : "false";
  } else if (value.is_integer()) {
    text = std::to_string(value.as_integer()->get());
  } else if (value.is_floating_point()) {
    text = fmt::format("{:f}", value.as_floating_point()->get());
  } else {
    return table.ErrorAt(key.source().begin.line,
                         Quoted(key.str()) + " must be text in quotes, a number, true or false");
  }
  table.keys.push_back({std::string(key.str()), std::move(text), key.source().begin.line});
  return OkStatus();
}

}  // namespace

Status TomlTable::ErrorAt(uint32_t at_line, std::string_view message) const {
  return Invalid("{}, line {}: {}", file.string(), at_line, message);
}

Status TomlTable::Apply(std::span<const Setting> settings) const {
  std::set<std::string> seen;
  for (const Key& key : keys) {
    std::string wanted = key.name;
    std::ranges::replace(wanted, '_', '-');
    const auto setting = std::ranges::find(settings, wanted, &Setting::name);
    if (setting == settings.end()) {
      std::string names;
      for (const Setting& known : settings) names += (names.empty() ? "" : ", ") + known.name;
      return ErrorAt(key.line,
                     fmt::format("unknown key {}; the keys are {}", Quoted(key.name), names));
    }
    if (!seen.insert(wanted).second) return ErrorAt(key.line, wanted + " is set twice");
    const bool is_path =
        (setting->takes == "FILE" || setting->takes == "DIR") && !key.value.empty();
    if (is_path && key.value.starts_with('~'))
      return ErrorAt(key.line, key.name + ": only a shell knows \"~\"; write the path out");
    const Status status =
        setting->set(is_path ? (file.parent_path() / key.value).string() : key.value);
    if (!status.ok()) return ErrorAt(key.line, MessageOf(Annotate(status, key.name)));
  }
  return OkStatus();
}

StatusOr<std::vector<TomlTable>> ReadTomlFile(const Path& path) {
  TK_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path));
  std::vector<TomlTable> tables = {{.file = path}};
  const toml::parse_result parsed = toml::parse(text);
  if (!parsed)
    return tables[0].ErrorAt(parsed.error().source().begin.line, parsed.error().description());

  for (const auto& [key, value] : parsed.table()) {
    if (!value.is_table()) {
      TK_RETURN_IF_ERROR(AddKey(key, value, tables[0]));
      continue;
    }
    tables.push_back({path, std::string(key.str()), key.source().begin.line});
    for (const auto& [inner_key, inner_value] : *value.as_table())
      TK_RETURN_IF_ERROR(AddKey(inner_key, inner_value, tables.back()));
  }
  for (TomlTable& table : tables) std::ranges::sort(table.keys, {}, &TomlTable::Key::line);
  return tables;
}

}  // namespace tensorkeep
