// Finding checkpoints' rows on a caller's behalf, with errors that say why there is none.
#pragma once

#include <string>
#include <vector>

#include "server/catalog/tables/checkpoints.h"

namespace tensorkeep::server {

// The errors for an id that does not exist, or that the caller may not know of.
Status NoSuchUpload(const std::string& id);
Status NoSuchCheckpoint(const std::string& id);

// Returns the committed checkpoint that the name stands for, or NOT_FOUND.
StatusOr<CheckpointRow> RequireNamed(Transaction& tx, const Name& name);

// Returns the checkpoints in the run's trash that had this name, in the order of their removal. A
// name with no version, or with "latest", matches all of them, and "healthy" matches the healthy
// ones.
std::vector<CheckpointRow> FindInTrash(Transaction& tx, const Name& name);

// Returns the upload if it is still open or, with `or_committed`, if it has been committed.
StatusOr<CheckpointRow> RequireUpload(Transaction& tx, const std::string& id,
                                      bool or_committed = false);

// The same, for the result of looking the id up.
StatusOr<CheckpointRow> RequireUpload(std::optional<CheckpointRow> row, const std::string& id,
                                      bool or_committed);

// Returns the checkpoint if it is committed, or if it has been removed but still has readers.
StatusOr<CheckpointRow> RequireReadable(Transaction& tx, const std::string& id);

Status CheckRequestKey(const std::string& key);

}  // namespace tensorkeep::server
