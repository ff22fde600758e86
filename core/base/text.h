// Users' text: checking it, matching it and showing it safely.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tensorkeep {

bool IsUtf8(std::string_view text);

// Returns `text` with control characters, and bytes that are not UTF-8, written as \xNN.
std::string Printable(std::string_view text);

// Returns Printable(text) in double quotes, truncated if it is very long. Use it for names in
// messages.
std::string Quoted(std::string_view text);

// Matches `name` against a shell pattern in which "*" also matches dots and slashes. A pattern that
// equals the name always matches.
bool MatchesGlob(const std::string& glob, std::string_view name);

// Returns text such as "1 blob" or "2 blobs".
std::string Counted(uint64_t count, std::string_view noun);

}  // namespace tensorkeep
