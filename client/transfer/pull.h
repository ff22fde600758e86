// Writing a checkpoint out as a file or a folder.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "client/lib/options.h"
#include "client/transfer/options.h"
#include "core/manifest/source.h"
#include "core/os/os.h"

namespace tensorkeep {

struct PullResult {
  // The path that was written. A single file that is pulled into an existing folder keeps its own
  // name there.
  Path path;
  uint64_t file_count = 0;
  uint64_t bytes = 0;
  // The part of `bytes` that did not have to be fetched, thanks to the file that was replaced.
  uint64_t spared_bytes = 0;
  // What `lossy` left out or unconverted, each with the reason.
  std::vector<std::string> left_out;
  // Remarks about the result, to be shown to the user.
  std::vector<std::string> notes;
};

// Writes `source` to `path`. The output is renamed into place only once it is complete and synced,
// and a failure before that keeps the old files. A file may replace a file; a folder needs a new
// path or an empty folder. The output keeps the mode of what it replaces. Files that the main file
// refers to are written beside it. Pull also removes the staging folders that killed pulls have
// left in the parent folder. If a Checkpoint on another host replaces a file that was pulled from
// an earlier one, only their difference is fetched.
StatusOr<PullResult> Pull(const Source& source, const Path& path, const OutputOptions& options = {},
                          const Control& control = {}, Os& os = Os::Real());

}  // namespace tensorkeep
