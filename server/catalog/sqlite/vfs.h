// SQLite's files behind `Os`, so that a test can fail them or cut their power like any others.
#pragma once

#include <memory>

#include <sqlite3.h>

#include "core/os/os.h"

namespace tensorkeep::server {

// A file system for the connections of this process to one database in WAL mode, only one of which
// writes. It stays registered while the result lives, which must be until they are closed.
std::shared_ptr<sqlite3_vfs> RegisterVfs(Os& os, const Path& database);

// The first error that `Os` gave SQLite on this thread since the last call. SQLite itself keeps
// only its kind.
Status TakeVfsError();

}  // namespace tensorkeep::server
