// The PostgreSQL that tools/local_cluster.py provides.
#pragma once

#include "core/base/hash.h"
#include "core/config/setting.h"
#include "server/catalog/postgres/connection.h"
#include "tests/support/testing.h"

namespace tensorkeep {

// The parameters of tests that need PostgreSQL: `values` if it is running, and otherwise none.
template <typename T>
std::vector<T> IfPostgresRuns(std::initializer_list<T> values) {
  return Variable("TENSORKEEP_TEST_CATALOG").empty() ? std::vector<T>() : std::vector<T>(values);
}

// Connects to a database that is made on first use. The same scratch folder gives the same one.
inline server::SqlConnector PostgresFor(const Path& scratch) {
  const std::string url = Variable("TENSORKEEP_TEST_CATALOG");
  const std::string name = "t" + HashOf(AsBytes(scratch.string())).Hex();
  const auto connection = Must(server::PostgresDatabase(url)(server::Access::kWrite));
  const server::SqlStatement find = {"SELECT 1 FROM pg_database WHERE datname = $1", {name}};
  if (Must(connection->Run({server::Access::kRead, {find}, true})).results[0].rows.empty())
    Must(connection->Run({.statements = {{"CREATE DATABASE " + name}}}));
  return server::PostgresDatabase(fmt::format("{}?dbname={}", url, name));
}

}  // namespace tensorkeep
