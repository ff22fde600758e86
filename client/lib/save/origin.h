// Who is calling, as checkpoints and conflicts name it.
#pragma once

#include "client/lib/options.h"
#include "core/base/status.h"

namespace tensorkeep {

// This machine's name and the user's. Never the command line, which may hold secrets.
v1::Origin LocalOrigin();

StatusOr<v1::Origin> OriginOfSave(const v1::Manifest& manifest, const SaveOptions& options);

}  // namespace tensorkeep
