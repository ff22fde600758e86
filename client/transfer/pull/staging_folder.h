// The hidden folder in which a pull builds its output, and the removal of those that killed pulls
// have left.
#pragma once

#include <memory>

#include "core/os/os.h"

namespace tensorkeep {

// A staging folder that only its owner can enter. It holds a lock while it lives, so that other
// pulls can tell it from an abandoned one. The destructor removes the folder and its contents.
class StagingFolder {
 public:
  // `os` must outlive the result.
  static StatusOr<std::unique_ptr<StagingFolder>> Create(Os& os, const Path& parent);

  StagingFolder(const StagingFolder&) = delete;
  StagingFolder& operator=(const StagingFolder&) = delete;
  ~StagingFolder();

  // Returns the path at which to create the output file or folder.
  Path output() const;

 private:
  StagingFolder(Os& os, Path path) : os_(os), path_(std::move(path)) {}

  Os& os_;
  const Path path_;
  std::unique_ptr<File> lock_;
};

// Removes the staging folders in `parent` whose pulls are dead. A folder that this machine made is
// removed as soon as its lock is free. Many network mounts have no locks, or none that reach other
// machines, so any other folder must also have been unchanged for a day. Errors are ignored.
void RemoveAbandonedStaging(Os& os, const Path& parent);

}  // namespace tensorkeep
