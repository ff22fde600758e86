// Copying a catalog, between any two drivers.
#pragma once

#include <string>

#include "server/catalog/transaction.h"

namespace tensorkeep::server {

// Copies the content tables into `to`, which must be empty and have the same schema version. The
// tables that tie a catalog to its store or to running servers are not copied.
void CopyCatalog(Transaction& from, Transaction& to);

// Copies the catalog as CopyCatalog does, and returns the copy as the bytes of a SQLite file.
StatusOr<std::string> CopyCatalogToFile(Transaction& from);

}  // namespace tensorkeep::server
