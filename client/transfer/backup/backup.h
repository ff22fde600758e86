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

// Copies the store into `folder`, which must be new or empty. The folder becomes a valid store only
// once the backup is complete. If `base` is not empty, it is an earlier backup on the same file
// system, complete or not. Its files are verified, and the intact ones are hard-linked instead of
// fetched.
StatusOr<BackupResult> BackUp(const Client& client, const Path& folder, const Path& base = {},
                              Os& os = Os::Real());

}  // namespace tensorkeep
