// Objects as the files of one folder.
#pragma once

#include <memory>

#include "core/os/os.h"
#include "server/objects/object_store.h"

namespace tensorkeep::server {

// Creates the folder if need be. `os` must outlive the store. With `direct_reads`, large reads go
// past the page cache, as all writes do.
StatusOr<std::unique_ptr<ObjectStore>> OpenDiskStore(Os& os, const Path& folder,
                                                     bool direct_reads = false);

}  // namespace tensorkeep::server
