// Keeps a token that was typed on a command line from being echoed in an error message.
#pragma once

#include <span>

#include "core/base/status.h"

namespace tensorkeep {

// Refuses a flag such as --token, --token=X or --token-file, without repeating any argument. No
// program takes one, since other users can read a command line. Call it before the parser, whose
// errors quote what it did not expect. --admin-token-sha256 takes only a hash, and passes.
Status RefuseTokenFlags(std::span<char* const> arguments);

}  // namespace tensorkeep
