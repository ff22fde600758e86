// Judging new Inf in checkpoints that are already committed. A commit judges its own.
#pragma once

#include <span>
#include <string>

#include "server/checkpoints/state/store.h"

namespace tensorkeep::server {

// Compares each with the last healthy checkpoint before it, in the order given, and applies
// retention where the result changes. Passes over those that are gone or cannot be read.
Status AssessNewInf(Store& store, std::span<const std::string> ids, const std::string& request_key);

}  // namespace tensorkeep::server
