// The catalog's tables.
#pragma once

#include <string_view>

#include "server/catalog/transaction.h"

namespace tensorkeep::server {

// The tables that a copy of the catalog must have. The others tie it to its store or to running
// servers.
inline constexpr std::string_view kContentTables[] = {
    "projects",    "usage_history", "policies",        "job_policies", "tokens",    "grants",
    "checkpoints", "job_terms",     "heads",           "branches",     "rollbacks", "trash_clock",
    "tags",        "former_tags",   "metrics",         "notes",        "leases",    "objects",
    "refs",        "segments",      "past_checkpoints"};

// Applies the migrations that the catalog lacks, and refuses a catalog that a newer server has
// written. Write transactions are serialized, so several servers may start at once.
Status MigrateSchema(Transaction& tx);

// Sets CatalogLocation::is_whole, on an operator's word that no dump is being restored.
void MarkAsWhole(Transaction& tx);

// Returns FAILED_PRECONDITION if any content table has a row. Call it before filling a catalog.
Status CheckIsEmpty(Transaction& tx);

}  // namespace tensorkeep::server
