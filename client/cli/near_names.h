// Detects a mistyped project or run. The server cannot refuse one, since both are created on first
// use.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "client/cli/command.h"

namespace tensorkeep::cli {

// Returns the name in `known` that is closest to `typed`, or "" if `known` is empty. Known names
// have the form PROJECT/ or PROJECT/RUN.
std::string NearestName(std::string_view typed, std::span<const std::string> known);

// If the project (PROJECT/) or run `scope` has no checkpoint, upload or trash, prints a note that
// says so and suggests the nearest name. Errors are ignored.
void NoteIfUnknown(const Invocation& call, const std::string& scope);

}  // namespace tensorkeep::cli
