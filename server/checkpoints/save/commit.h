// Publishing an upload.
#pragma once

#include "core/format/commit_record.h"
#include "server/checkpoints/state/store.h"
#include "tensorkeep/v1/save.pb.h"

namespace tensorkeep::server {

StatusOr<v1::CommitResponse> Commit(Store& store, const v1::CommitRequest& request);

// Finishes a commit that was interrupted after it had written this record. The checkpoint is
// published if its run still has the head that the record expected, and otherwise goes to the
// trash.
Status FinishCommit(Store& store, const CommitRecord& record);

}  // namespace tensorkeep::server
