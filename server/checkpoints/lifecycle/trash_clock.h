// The clock by which the trash ages. It follows the catalog's clock, but only by small steps, which
// a running server keeps taking. So neither a jump of the system's clock nor the time for which all
// servers were down counts.
#pragma once

#include <cstdint>

#include "server/checkpoints/state/store.h"

namespace tensorkeep::server {

// Returns the trash's time, in microseconds since an arbitrary start.
int64_t ReadTrashClock(const Store& store, Transaction& tx);

// Advances the clock and returns its time. Needs a write transaction. No two calls return the same
// time.
int64_t AdvanceTrashClock(const Store& store, Transaction& tx);

// Whether AdvanceTrashClock should be called: a checkpoint is waiting for its time to pass, and the
// last step was long enough ago.
bool IsTrashClockDue(const Store& store, Transaction& tx);

// Returns the trash's time minus `trash_for`. A checkpoint that entered or left the trash before
// then is no longer kept on that account.
int64_t TrashCutoff(const Store& store, Transaction& tx);

}  // namespace tensorkeep::server
