// Writing a recipe's files to the disk, with the right modes.
#pragma once

#include <optional>
#include <span>

#include "client/lib/progress_meter.h"
#include "client/transfer/pull/recipe.h"

namespace tensorkeep {

struct FileToWrite {
  const OutputFile* file;
  Path path;
  // Where the file will be moved to. It inherits the mode of what is there now.
  Path destination;
};

// Writes the files and their folders. OK means that all are durable.
Status WriteFiles(Os& os, const Source& source, std::span<const FileToWrite> files,
                  ProgressMeter& meter, const std::stop_token& stop);

// Returns the mode that `output` inherits from what it replaces at `path`, if anything. A file's
// set-ID bits are dropped. If the group differs, it gets no permission that others lacked.
std::optional<uint32_t> ModeToKeep(Os& os, const Path& output, const Path& path);

// Succeeds on a mount that cannot set modes, since all of its files have the same one.
Status SetModeIfSupported(Os& os, const Path& path, uint32_t mode);

}  // namespace tensorkeep
