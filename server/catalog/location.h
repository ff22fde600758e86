// What tells a catalog from a copy of it, which nothing in its tables can.
#pragma once

#include <string>
#include <tuple>

namespace tensorkeep::server {

struct CatalogLocation {
  // The same in a database and its standbys, and different in one that was filled from a dump.
  std::string lineage;
  // The running database server. It changes with a restart, and with a failover.
  std::string instance;
  // Where this server looks for it.
  std::string address;

  auto Columns() { return std::tie(lineage, instance, address); }
};

}  // namespace tensorkeep::server
