// Removing the checkpoints that a trainer has dropped or replaced. A trainer identifies each by a
// tag.
#pragma once

#include <string>
#include <vector>

#include "server/checkpoints/lifecycle/removal.h"

namespace tensorkeep::server {

// Removes a checkpoint that has just lost its trainer's tag, unless it has another tag or the
// operator's policy for its run keeps it. If a job would have no other to resume from, or a
// watcher has not finished with it, it is only marked as unwanted.
void RemoveUnwanted(Store& store, Transaction& tx, CheckpointRow row, Cause cause,
                    const std::string& request_key);

Cause CauseOfUnwanted(const CheckpointRow& row);

// Returns the run's unwanted checkpoints that nothing keeps any more, unless a watcher does.
std::vector<CheckpointRow> ListUnneeded(const Store& store, Transaction& tx, const Name& run);

// Removes those of ListUnneeded with which all watchers have finished.
void SweepUnwanted(Store& store, Transaction& tx, const Name& run, const std::string& request_key);

}  // namespace tensorkeep::server
