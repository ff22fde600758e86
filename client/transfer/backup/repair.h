// Mending a damaged checkpoint with the objects of a backup.
#pragma once

#include <string>
#include <vector>

#include "client/lib/client.h"
#include "core/os/os.h"

namespace tensorkeep {

struct RepairResult {
  // Of the checkpoint as it is afterwards.
  Verification verification;
  // The names of the objects that were replaced.
  std::vector<std::string> mended;
  // For each other damaged object, why the backup was no help.
  std::vector<std::string> failures;
};

// Verifies the checkpoint, sends the backup's copy of each damaged object, and verifies it again.
// The server takes only a copy that matches its checksums.
StatusOr<RepairResult> VerifyAndRepair(const Client& client, const v1::CheckpointInfo& checkpoint,
                                       const Path& backup, const Control& control = {},
                                       Os& os = Os::Real());

}  // namespace tensorkeep
