// The folder that holds a catalog, or objects, or both.
#pragma once

#include <memory>

#include "core/os/os.h"

namespace tensorkeep::server {

// Makes the folder if it is missing. Refuses one that holds something else.
Status PrepareDataFolder(Os& os, const Path& path);

// Locks the folder for as long as the returned file is open. Refuses a folder that is in use or in
// a newer format, and marks an older one with the current format.
StatusOr<std::unique_ptr<File>> LockDataFolder(Os& os, const Path& path);

// Prepares the folder of a server that keeps only unnamed temporary files there.
Status PrepareSpool(Os& os, const Path& path);

// Removes the group's and others' permissions from the folder and its direct entries. An error
// names what other users can still reach.
Status CloseToOthers(Os& os, const Path& path);

// Moves the embedded catalog's files, durably.
Status MoveCatalog(Os& os, const Path& from, const Path& to);

}  // namespace tensorkeep::server
