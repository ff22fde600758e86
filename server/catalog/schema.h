// The catalog's tables.
#pragma once

#include "server/catalog/transaction.h"

namespace tensorkeep::server {

// Applies the migrations that the catalog lacks. Refuses one that a newer server has written.
Status MigrateSchema(Transaction& tx);

}  // namespace tensorkeep::server
