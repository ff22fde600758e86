// The identity of a catalog's database. It tells a catalog from a copy, which has the same rows.
#pragma once

#include <string>

#include "server/catalog/rows.h"

namespace tensorkeep::server {

struct CatalogLocation {
  // Equal for a database and its standbys, but different for one that was restored from a dump.
  std::string lineage;
  // Identifies the running database server, and changes with a restart or a failover. For an
  // embedded catalog, it identifies the machine's boot and the disk.
  std::string instance;
  // The address at which this server reaches the database. Empty for an embedded catalog.
  std::string address;
  // False while a dump is being restored into the database.
  bool is_whole = true;

  static auto Columns() {
    using Row = CatalogLocation;
    return std::tuple(TK_COLUMN(lineage), TK_COLUMN(instance), TK_COLUMN(is_whole));
  }
};

}  // namespace tensorkeep::server
