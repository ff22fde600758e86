// An ObjectStore that keeps each object as a file in one folder.
#pragma once

#include <memory>

#include "core/os/os.h"
#include "server/objects/object_store.h"

namespace tensorkeep::server {

struct DiskOptions {
  // Whether reads bypass the page cache, as the writes of Create do. If unset, a first read does,
  // and a second one soon after fills the cache.
  std::optional<bool> direct_reads;
  // A file of reserved space that Replace may shrink when the disk is full. Empty for none.
  Path ballast;
};

// Creates the folder if need be. `os` must outlive the store.
StatusOr<std::unique_ptr<ObjectStore>> OpenDiskStore(Os& os, const Path& folder,
                                                     const DiskOptions& options = {});

}  // namespace tensorkeep::server
