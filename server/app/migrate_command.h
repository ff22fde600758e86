// `tensorkeep-server migrate`.
#pragma once

#include "server/app/storage.h"

namespace tensorkeep::server {

// Tells of each checkpoint on standard output. DATA_LOSS if all was copied, and some is damaged.
Status RunMigrate(const Path& from, const Places& to);

}  // namespace tensorkeep::server
