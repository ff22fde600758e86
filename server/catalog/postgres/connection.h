// The driver for a catalog that several servers share.
#pragma once

#include <string>

#include "server/catalog/sql.h"

namespace tensorkeep::server {

// `url` is as libpq takes it, and libpq's variables and password file apply. A connection that
// breaks fails its transaction with UNAVAILABLE, and is made again for the next. No error repeats
// the URL, which may hold a password.
SqlConnector PostgresDatabase(std::string url);

}  // namespace tensorkeep::server
