// Finding room for a save that does not fit as the store stands.
#pragma once

#include <cstdint>

#include "server/checkpoints/state/space.h"
#include "tensorkeep/v1/save.pb.h"

namespace tensorkeep::server {

// An upload that has been silent for this long counts as dead.
inline constexpr std::chrono::milliseconds kDeadAfter = std::chrono::seconds(10);

// Aborts the run's other uploads as the request asks: all of them with `abort_older`, and the
// silent ones with `abort_dead`. With `abort_dead`, the remaining uploads expire unless they are
// heard from within ten seconds.
void AbortOtherUploads(Store& store, Transaction& tx, const Name& run,
                       const v1::BeginRequest& request);

// Returns RESOURCE_EXHAUSTED, with the sizes, unless the upload's reservation fits.
Status CheckFits(Store& store, Transaction& tx, const CheckpointRow& upload, Reclaiming reclaiming);

// Removes just enough for the upload to fit once the collector has run. If that is impossible, it
// removes nothing and returns RESOURCE_EXHAUSTED, or UNAVAILABLE while a backup holds the space. It
// removes, in this order:
//
//   1. the uploads that the request asks to abort, and what retention is due to remove;
//   2. the trash, oldest first;
//   3. checkpoints of any run that stay only for a watcher, oldest first;
//   4. the run's uploads that turn out to be dead, which takes up to ten seconds;
//   5. checkpoints that the job's own policy is about to remove with its first commit.
Status MakeRoom(Store& store, const CheckpointRow& upload, const v1::BeginRequest& request);

}  // namespace tensorkeep::server
