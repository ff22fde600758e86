// The hidden folder in which a pull builds its output, and the removal of those that killed pulls
// have left.
#pragma once

#include <memory>

#include "core/os/os.h"

namespace tensorkeep {

// Only its user can enter it. It holds a lock for as long as it lives, by which other pulls tell it
// from an abandoned one. The destructor removes it, with all that is still within.
class StagingFolder {
 public:
  // `os` must outlive the result.
  static StatusOr<std::unique_ptr<StagingFolder>> Create(Os& os, const Path& parent);

  StagingFolder(const StagingFolder&) = delete;
  StagingFolder& operator=(const StagingFolder&) = delete;
  ~StagingFolder();

  // The path at which to make the file or the folder.
  Path output() const;

 private:
  StagingFolder(Os& os, Path path) : os_(os), path_(std::move(path)) {}

  Os& os_;
  const Path path_;
  std::unique_ptr<File> lock_;
};

// Removes the staging folders in `parent` whose pulls are dead. One that this machine made goes as
// soon as its lock is free. Many network mounts have no locks, or none that reach other machines,
// so any other must also have been unchanged for a day. What cannot be examined or removed stays.
void RemoveAbandonedStaging(Os& os, const Path& parent);

}  // namespace tensorkeep
