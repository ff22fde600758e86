// Filters for the answers that can span projects. Each takes out what the caller may not read, and
// returns whether anything is left to send. Even an empty page would show how much others store.
#pragma once

#include "server/access/caller.h"
#include "tensorkeep/v1/manage.pb.h"
#include "tensorkeep/v1/save.pb.h"

namespace tensorkeep::server {

bool FilterList(const Caller& caller, v1::ListResponse& page);
bool FilterUsage(const Caller& caller, v1::GetUsageResponse& page);
bool FilterUpload(const Caller& caller, v1::ListUploadsResponse& upload);

}  // namespace tensorkeep::server
