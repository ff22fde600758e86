// The driver for a catalog that several servers share.
#pragma once

#include <string>

#include "server/catalog/location.h"
#include "server/catalog/sql.h"
#include "server/catalog/transaction.h"

namespace tensorkeep::server {

// `url` is a libpq connection URL, and libpq's environment variables and password file apply. A
// broken connection fails its transaction with UNAVAILABLE, and is reopened for the next one.
// Errors never contain the URL, which may hold a password.
SqlConnector PostgresDatabase(std::string url);

// Returns the location of the database that runs `tx`, which was reached through `url`.
CatalogLocation LocatePostgres(Transaction& tx, const std::string& url);

}  // namespace tensorkeep::server
