// The driver for a catalog that several servers share.
#pragma once

#include <string>

#include "server/catalog/location.h"
#include "server/catalog/sql.h"
#include "server/catalog/transaction.h"

namespace tensorkeep::server {

// `url` is as libpq takes it, and libpq's variables and password file apply. A connection that
// breaks fails its transaction with UNAVAILABLE, and is made again for the next. No error repeats
// the URL, which may hold a password.
SqlConnector PostgresDatabase(std::string url);

// Of the database that answers `tx`, which was reached by `url`.
CatalogLocation LocatePostgres(Transaction& tx, const std::string& url);

}  // namespace tensorkeep::server
