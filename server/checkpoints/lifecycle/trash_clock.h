// The clock by which the trash ages. It follows the catalog's clock, but only by small steps, which
// a running server keeps taking. So neither a jump of the system's clock nor the time for which all
// servers were down counts.
#pragma once

#include <cstdint>

#include "server/checkpoints/state/store.h"

namespace tensorkeep::server {

// In microseconds since a start that means nothing.
int64_t ReadTrashClock(const Store& store, Transaction& tx);

// Takes a step, in a writing transaction. No two calls return the same time.
int64_t AdvanceTrashClock(const Store& store, Transaction& tx);

// Whether the clock has anything to time, and is due for a step.
bool IsTrashClockDue(const Store& store, Transaction& tx);

// What entered or left the trash by this time did so at least `trash_for` ago.
int64_t TrashCutoff(const Store& store, Transaction& tx);

}  // namespace tensorkeep::server
