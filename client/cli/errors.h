// The text that the command line prints for an error.
#pragma once

#include <string>

#include "core/base/status.h"

namespace tensorkeep::cli {

// Returns the error's message and, if a flag gets past the error, how to use that flag.
std::string Explain(const Status& error);

}  // namespace tensorkeep::cli
