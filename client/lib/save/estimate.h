// Asking a server what a save would take.
#pragma once

#include <string>

#include "client/lib/rpc/connection.h"
#include "core/manifest/source.h"
#include "tensorkeep/v1/save.pb.h"

namespace tensorkeep {

// Estimates a save. If `source` is not null, reads it to predict compression and reuse.
StatusOr<v1::EstimateResponse> EstimateSave(Connection& connection, const std::string& name,
                                            const v1::Manifest& described, const Source* source,
                                            const SaveOptions& options);

}  // namespace tensorkeep
