// Users' text: checking it, matching it and showing it safely.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tensorkeep {

bool IsUtf8(std::string_view text);

// `text` with control characters, and bytes that are not UTF-8, written as \xNN.
std::string Printable(std::string_view text);

// Printable, in double quotes, and shortened if it is very long. For names within messages.
std::string Quoted(std::string_view text);

// As in the shell, but "*" also matches dots and slashes. A name always matches itself.
bool MatchesGlob(const std::string& glob, std::string_view name);

// "1 blob", "2 blobs".
std::string Counted(uint64_t count, std::string_view noun);

}  // namespace tensorkeep
