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
  // A single file that is pulled into an existing folder keeps its own name there.
  Path path;
  uint64_t file_count = 0;
  uint64_t bytes = 0;
  // What `lossy` left out or unconverted, each with the reason.
  std::vector<std::string> left_out;
  // What the user should know of the result.
  std::vector<std::string> notes;
};

// The output appears under its name only once it is whole and synced, and a failure leaves nothing
// behind. A file replaces a file; a folder needs a path that is new, or an empty folder. The files
// that a main one refers to go beside it. What is replaced keeps its mode. What killed pulls have
// left in the same folder is removed.
StatusOr<PullResult> Pull(const Source& source, const Path& path, const OutputOptions& options = {},
                          const Control& control = {}, Os& os = Os::Real());

}  // namespace tensorkeep
