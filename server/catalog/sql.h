// What the catalog needs of a database driver.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "core/base/status.h"

namespace tensorkeep::server {

// NULL, BIGINT or TEXT.
using SqlValue = std::variant<std::monostate, int64_t, std::string>;
using SqlRow = std::vector<SqlValue>;

struct SqlResult {
  // The names of the values in each row. May be empty if there are no rows.
  std::vector<std::string> columns;
  std::vector<SqlRow> rows;
};

enum class Access : uint8_t { kRead, kWrite };

// Only one thread may use a connection at a time. A read transaction sees one snapshot, and write
// transactions are serializable.
class SqlConnection {
 public:
  virtual ~SqlConnection() = default;

  // Starts a transaction, and returns the database's time in Unix milliseconds.
  virtual StatusOr<int64_t> Begin(Access access) = 0;

  // Runs one statement, in which $1, $2 ... stand for the parameters.
  virtual StatusOr<SqlResult> Run(const std::string& sql, std::span<const SqlValue> parameters) = 0;

  // OK means durable. After an error, the transaction may have committed all the same.
  virtual Status Commit() = 0;

  // Does nothing if no transaction is open.
  virtual void Rollback() = 0;
};

using SqlConnector = std::function<StatusOr<std::unique_ptr<SqlConnection>>(Access)>;

}  // namespace tensorkeep::server
