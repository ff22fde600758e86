// Repairing a damaged checkpoint with the objects of a backup.
#pragma once

#include <string>
#include <vector>

#include "client/lib/client.h"
#include "core/os/os.h"

namespace tensorkeep {

struct RepairResult {
  // The result of verifying the checkpoint after the repair.
  Verification verification;
  // The names of the objects that were replaced.
  std::vector<std::string> mended;
  // For each damaged object that was not replaced, the reason.
  std::vector<std::string> failures;
};

// Verifies the checkpoint, sends the backup's copy of each damaged object, and verifies it again.
// The server takes only a copy that matches its checksums.
StatusOr<RepairResult> VerifyAndRepair(const Client& client, const v1::CheckpointInfo& checkpoint,
                                       const Path& backup, const Control& control = {},
                                       Os& os = Os::Real());

}  // namespace tensorkeep
