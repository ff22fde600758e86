// What tells a catalog from a copy of it, which nothing in its tables can.
#pragma once

#include <string>

#include "server/catalog/rows.h"

namespace tensorkeep::server {

struct CatalogLocation {
  // The same in a database and its standbys, and different in one that was filled from a dump.
  std::string lineage;
  // The running database server, which changes with a restart or a failover. For an embedded
  // catalog, the machine's boot and the disk.
  std::string instance;
  // Where this server looks for it. Empty for an embedded catalog.
  std::string address;
  // False while a dump is being restored into it.
  bool is_whole = true;

  static auto Columns() {
    using Row = CatalogLocation;
    return std::tuple(TK_COLUMN(lineage), TK_COLUMN(instance), TK_COLUMN(is_whole));
  }
};

}  // namespace tensorkeep::server
