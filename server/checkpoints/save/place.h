// A save's place in its run's history. Begin checks it so that a save is refused before its first
// byte, and Commit again, since the run may have changed meanwhile.
#pragma once

#include <optional>

#include "server/catalog/tables/checkpoints.h"
#include "tensorkeep/v1/save.pb.h"

namespace tensorkeep::server {

// Returns ABORTED, naming the other writer, if the terms are conditional and someone else has
// changed the run's history.
Status CheckNoConflict(Transaction& tx, const CheckpointRow& upload, const v1::Job& terms);

// Goes back to the checkpoint that the job restored, if the terms name one. Returns how many
// checkpoints that supersedes.
uint64_t TakeBranch(Transaction& tx, const CheckpointRow& upload, const v1::Job& terms);

// Returns the step for a save whose name has none.
StatusOr<uint64_t> NextStep(Transaction& tx, const Name& run, const v1::BeginRequest& request);

// Returns ALREADY_EXISTS if the upload may not take its step or its tag. Otherwise returns the
// checkpoint that it will replace at its step, if any.
StatusOr<std::optional<CheckpointRow>> CheckPlace(Transaction& tx, const CheckpointRow& upload,
                                                  const v1::Job& terms);

}  // namespace tensorkeep::server
