// Copying a server's whole store into a local folder, on which a server can then be started.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "client/lib/client.h"
#include "core/os/os.h"

namespace tensorkeep {

struct BackupResult {
  uint64_t file_count = 0;
  uint64_t received_bytes = 0;
  // For each object that is damaged or missing in the store, and so in the backup, what is wrong.
  std::vector<std::string> problems;
};

// `folder` must be new or empty, and is no store until the backup is whole. `base`, unless it is
// empty, is an earlier backup on the same file system, whole or not: its files are read, and
// those that are still sound are linked, not fetched.
StatusOr<BackupResult> BackUp(const Client& client, const Path& folder, const Path& base = {},
                              Os& os = Os::Real());

}  // namespace tensorkeep
