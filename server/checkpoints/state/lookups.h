// Finding checkpoints' rows on a caller's behalf, with errors that say why there is none.
#pragma once

#include <string>
#include <vector>

#include "server/catalog/tables/checkpoints.h"

namespace tensorkeep::server {

// For an id that was never one, or that the caller may not know of.
Status NoSuchUpload(const std::string& id);
Status NoSuchCheckpoint(const std::string& id);

// The committed checkpoint that the name stands for.
StatusOr<CheckpointRow> RequireNamed(Transaction& tx, const Name& name);

// The checkpoints in the run's trash that had this name, or all of them if it has no version. The
// one that was removed last comes last. "latest" and "healthy" are taken among the trash.
std::vector<CheckpointRow> FindInTrash(Transaction& tx, const Name& name);

// An upload that is still open or, with `or_committed`, one that has been committed.
StatusOr<CheckpointRow> RequireUpload(Transaction& tx, const std::string& id,
                                      bool or_committed = false);

// A committed checkpoint, or a removed one that is still held for its readers.
StatusOr<CheckpointRow> RequireReadable(Transaction& tx, const std::string& id);

Status CheckRequestKey(const std::string& key);

}  // namespace tensorkeep::server
