// Checkpoints that a trainer, which knows each by a tag, has dropped or replaced.
#pragma once

#include <string>

#include "server/checkpoints/lifecycle/removal.h"

namespace tensorkeep::server {

// For a checkpoint that has just lost its trainer's tag. It stays if it has another tag, if the
// operator's policy for its run keeps it, or for as long as a job has no other to resume from.
void RemoveUnwanted(Store& store, Transaction& tx, CheckpointRow row, Cause cause,
                    const std::string& request_key);

// Removes those that stayed as the last to resume from, and no longer are.
void RemoveSpared(Store& store, Transaction& tx, const Name& run, const std::string& request_key);

}  // namespace tensorkeep::server
