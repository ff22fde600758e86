// Catching a mistyped project or run, which the server must accept: both exist from their first
// use.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "client/cli/command.h"

namespace tensorkeep::cli {

// Of `known`, which are PROJECT/ and PROJECT/RUN, the one that `typed` is most like. Empty if there
// are none.
std::string NearestName(std::string_view typed, std::span<const std::string> known);

// Says on standard error that nothing has this name yet, and which name is nearest, unless that
// project (PROJECT/) or run has any checkpoint, upload or trash. Failures are not reported.
void NoteIfUnknown(const Invocation& call, const std::string& scope);

}  // namespace tensorkeep::cli
