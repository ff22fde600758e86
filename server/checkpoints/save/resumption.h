// Letting a client take over the upload that it left behind when it was killed.
#pragma once

#include <string>

#include "server/catalog/tables/checkpoints.h"
#include "server/checkpoints/state/reply.h"
#include "server/checkpoints/state/store.h"
#include "tensorkeep/v1/save.pb.h"

namespace tensorkeep::server {

// Returns the `resume_key` for the upload that this request would begin, or "" unless the request
// sets `resume`. The request must not hold the manifest.
std::string ResumeKeyOf(v1::BeginRequest request, const Hash& manifest_checksum);

// If the run's last upload has the draft's `resume_key`, waits until that upload proves alive or
// dead. A dead one gets the draft's `begin_key`, so that Begin treats the call as a retry. Also
// aborts the same writer's other resumable uploads of the run, if they are dead.
Status TakeOverDeadUpload(Store& store, const CheckpointRow& draft);

// Lists the segments that the upload has, with their checksums.
Status AddStoredSegments(Store& store, const CheckpointRow& upload, const Plan& plan,
                         Pager<v1::BeginResponse>& pager);

}  // namespace tensorkeep::server
