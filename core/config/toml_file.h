// Settings in a TOML file. Every error names the file and the line.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/config/setting.h"
#include "core/os/os.h"

namespace tensorkeep {

struct TomlTable {
  struct Key {
    std::string name;
    std::string value;
    uint32_t line;
  };

  // Sets the setting that each key names, and refuses unknown keys. "log_level" matches
  // "log-level".
  Status Apply(std::span<const Setting> settings) const;
  Status ErrorAt(uint32_t at_line, std::string_view message) const;

  Path file;
  std::string name;  // Empty for the keys before any table.
  uint32_t line = 0;
  std::vector<Key> keys;
};

// Returns an unnamed table of the top-level keys, followed by the named tables. Values must be
// strings, numbers or booleans.
StatusOr<std::vector<TomlTable>> ReadTomlFile(const Path& path);

}  // namespace tensorkeep
