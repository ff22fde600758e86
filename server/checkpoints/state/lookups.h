// Finding checkpoints' rows on a caller's behalf, with errors that say why there is none, and
// ending them.
#pragma once

#include <string>
#include <string_view>

#include "server/catalog/checkpoint_table.h"

namespace tensorkeep::server {

// For an id that was never one, or that the caller may not know of.
Status NoSuchUpload(const std::string& id);
Status NoSuchCheckpoint(const std::string& id);

StatusOr<CheckpointRow> RequireNamed(Transaction& tx, const Name& name);

// An upload that is still open or, with `or_committed`, one that has been committed.
StatusOr<CheckpointRow> RequireUpload(Transaction& tx, const std::string& id,
                                      bool or_committed = false);

// A committed checkpoint, or a deleted one that is still held for its readers.
StatusOr<CheckpointRow> RequireReadable(Transaction& tx, const std::string& id);

// Aborts an upload or deletes a checkpoint, at once for all who look for it by name. `reason`
// completes "it was ...". Collect then frees its space.
void EndCheckpoint(Transaction& tx, CheckpointRow row, std::string_view reason);

Status CheckRequestKey(const std::string& key);

}  // namespace tensorkeep::server
