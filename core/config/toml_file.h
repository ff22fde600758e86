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

  // Refuses a key that is no setting's. "log_level" will do for "log-level".
  Status Apply(std::span<const Setting> settings) const;
  Status ErrorAt(uint32_t at_line, std::string_view message) const;

  Path file;
  std::string name;  // Empty for the keys before any table.
  uint32_t line = 0;
  std::vector<Key> keys;
};

// The keys before any table, and then each table. Values are text, numbers or booleans.
StatusOr<std::vector<TomlTable>> ReadTomlFile(const Path& path);

}  // namespace tensorkeep
