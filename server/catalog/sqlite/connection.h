// The driver for the embedded SQLite catalog.
#pragma once

#include <string_view>

#include <absl/functional/function_ref.h>

#include "core/os/os.h"
#include "server/catalog/sql.h"

namespace tensorkeep::server {

// The file beside the database that detects an old or foreign copy of it; see witness.h.
inline constexpr std::string_view kWitnessFile = "WITNESS";

// There may be only one connection for writing. It must be made first, and closed last. It creates
// the database, locks it against other processes, and fails with DATA_LOSS if that is not the one
// last used in its folder. `os` must outlive the connections.
SqlConnector SqliteDatabase(Os& os, const Path& file);

// Returns the bytes of an in-memory database that `fill` populates. `fill` is called outside any
// transaction.
StatusOr<std::string> MakeSqliteFile(absl::FunctionRef<Status(SqlConnection&)> fill);

}  // namespace tensorkeep::server
