// `tensorkeep-server migrate`.
#pragma once

#include "server/app/storage.h"

namespace tensorkeep::server {

// Reports each checkpoint on standard output. Returns DATA_LOSS if everything was copied, but some
// checkpoint is damaged.
Status RunMigrate(const Path& from, const Places& to);

}  // namespace tensorkeep::server
