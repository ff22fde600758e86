// The embedded driver.
#pragma once

#include <memory>

#include "core/os/os.h"
#include "server/catalog/sql.h"

namespace tensorkeep::server {

// A database may have only one connection for writing. That creates the file, and must be opened
// first. `os` supplies the clock, and must outlive the connection.
StatusOr<std::unique_ptr<SqlConnection>> ConnectToSqlite(Os& os, const Path& file, Access access);

}  // namespace tensorkeep::server
