// Copying a catalog, between any two drivers.
#pragma once

#include <string>

#include "server/catalog/transaction.h"

namespace tensorkeep::server {

// Into an empty catalog of the same version. What ties a catalog to its store or to running servers
// stays behind.
void CopyCatalog(Transaction& from, Transaction& to);

// The same, as the bytes of a SQLite file.
StatusOr<std::string> CopyCatalogToFile(Transaction& from);

}  // namespace tensorkeep::server
