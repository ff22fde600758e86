// A SQLite VFS on top of `Os`, so that tests can inject I/O errors and power loss into the
// catalog's files too.
#pragma once

#include <memory>

#include <sqlite3.h>

#include "core/os/os.h"

namespace tensorkeep::server {

// Registers a VFS for this process's connections to one database in WAL mode, only one of which may
// write. It stays registered while the result lives, and the result must outlive the connections.
std::shared_ptr<sqlite3_vfs> RegisterVfs(Os& os, const Path& database);

// Returns the first error that `Os` gave SQLite on this thread since the last call. SQLite itself
// keeps only an error code.
Status TakeVfsError();

}  // namespace tensorkeep::server
