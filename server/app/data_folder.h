// The folder that holds a catalog, or objects, or both.
#pragma once

#include <memory>

#include "core/os/os.h"

namespace tensorkeep::server {

// Makes the folder if it is missing. Refuses one that holds something else.
Status PrepareDataFolder(Os& os, const Path& path);

// Refuses one that is in a newer format, or in use, and marks an older one with the current format.
// The lock lasts while the file is open.
StatusOr<std::unique_ptr<File>> LockDataFolder(Os& os, const Path& path);

// For a server that keeps nothing in its folder but files without names.
Status PrepareSpool(Os& os, const Path& path);

// Takes all rights to the folder, and to what lies directly in it, from other users. An error names
// what they can still reach.
Status CloseToOthers(Os& os, const Path& path);

// Moves the embedded catalog's files, durably.
Status MoveCatalog(Os& os, const Path& from, const Path& to);

}  // namespace tensorkeep::server
