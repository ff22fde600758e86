// Checking committed checkpoints for new Inf. Commit does this itself for a new checkpoint.
#pragma once

#include <span>
#include <string>

#include "server/checkpoints/state/store.h"

namespace tensorkeep::server {

// Compares each checkpoint, in the order given, with the last healthy one before it, and applies
// retention if it has become healthy. Skips those that are gone or damaged.
Status AssessNewInf(Store& store, std::span<const std::string> ids, const std::string& request_key);

}  // namespace tensorkeep::server
