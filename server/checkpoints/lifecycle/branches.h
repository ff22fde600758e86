// Going back in a run. Its history is a tree, and the checkpoints that are not superseded are the
// path from the root to the latest.
#pragma once

#include <cstdint>

#include "server/catalog/tables/checkpoints.h"

namespace tensorkeep::server {

// Makes `target` the run's latest, and the ancestor of the saves that begin after `after_sequence`.
// If it is superseded, it is reinstated along with its ancestors. Removes nothing. Returns how many
// checkpoints it supersedes.
uint64_t GoBackTo(Transaction& tx, const CheckpointRow& target, uint64_t after_sequence);

}  // namespace tensorkeep::server
