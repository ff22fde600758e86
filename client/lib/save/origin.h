// The host and user that checkpoints and conflict errors name as the caller.
#pragma once

#include "client/lib/options.h"
#include "core/base/status.h"

namespace tensorkeep {

// Returns the host name and the user name. The command line is left out, since it may hold secrets.
v1::Origin LocalOrigin();

StatusOr<v1::Origin> OriginOfSave(const v1::Manifest& manifest, const SaveOptions& options);

}  // namespace tensorkeep
