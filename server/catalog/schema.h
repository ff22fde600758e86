// The catalog's tables.
#pragma once

#include <string_view>

#include "server/catalog/transaction.h"

namespace tensorkeep::server {

// What a copy of the catalog must have. The other tables tie it to its store or to running servers.
inline constexpr std::string_view kContentTables[] = {
    "projects",  "usage_history", "policies",  "job_policies", "tokens",
    "grants",    "checkpoints",   "job_terms", "heads",        "branches",
    "rollbacks", "trash_clock",   "tags",      "former_tags",  "metrics",
    "notes",     "leases",        "objects",   "refs",         "segments"};

// Applies the migrations that the catalog lacks. Refuses one that a newer server has written. Like
// any writing transaction, it has the catalog to itself, so servers may start together.
Status MigrateSchema(Transaction& tx);

// For an operator who says that no restore is under way; see CatalogLocation::is_whole.
void MarkAsWhole(Transaction& tx);

// For what would fill a catalog.
Status CheckIsEmpty(Transaction& tx);

}  // namespace tensorkeep::server
