// Suggests what was meant by a mistyped command, flag, project or run. The server cannot refuse the
// last two, since they are created on first use.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "client/cli/command.h"

namespace tensorkeep::cli {

// Returns the name in `known` that is closest to `typed`, or "" if `known` is empty. Known names
// have the form PROJECT/ or PROJECT/RUN.
std::string NearestName(std::string_view typed, std::span<const std::string> known);

// Returns the one of `known` that `typed` probably stands for, or "" if none is close. `known` has
// the names of commands or of flags.
std::string LikelyWord(std::string_view typed, std::span<const std::string> known);

// If the project (PROJECT/) or run `scope` has no checkpoint, upload or trash, prints a note that
// says so and suggests the nearest name. Errors are ignored.
void NoteIfUnknown(const Invocation& call, const std::string& scope);

}  // namespace tensorkeep::cli
