// What the catalog needs of a database driver.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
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

enum class Access : uint8_t {
  // Sees one snapshot.
  kRead,
  // Runs after all earlier kWrite transactions have ended, and before any later one begins.
  kWrite,
  // Writes beside any other transaction, except as far as its locks keep it apart. Each statement
  // sees all that was committed before it.
  kAppend,
};

enum class LockMode : uint8_t { kShared, kExclusive };

// In `sql`, $1, $2 ... stand for the parameters.
struct SqlStatement {
  std::string sql;
  SqlRow parameters;
  // If set, `sql` is a query for names, and the statement locks each until the transaction ends. A
  // database that has only one writer at a time skips the statement.
  std::optional<LockMode> lock;
};

// What is sent to the database in one round trip.
struct SqlBatch {
  // If set, a transaction of this kind begins first.
  std::optional<Access> begin;
  std::vector<SqlStatement> statements;
  // Whether the transaction then commits.
  bool commit = false;
};

struct SqlAnswers {
  // With `begin`: the database's time in Unix milliseconds.
  int64_t now_ms = 0;
  // One for each statement.
  std::vector<SqlResult> results;
};

// Only one thread may use a connection at a time.
class SqlConnection {
 public:
  virtual ~SqlConnection() = default;

  // Stops at the first step that fails. OK after a commit means durable; after an error, the
  // transaction may have committed all the same.
  virtual StatusOr<SqlAnswers> Run(const SqlBatch& batch) = 0;
  // Does nothing if no transaction is open.
  virtual void Rollback() = 0;
};

// Makes a connection for one kind of transaction. For kAppend, a database that has only one writer
// at a time returns null, and those transactions then use the kWrite connection.
using SqlConnector = std::function<StatusOr<std::unique_ptr<SqlConnection>>(Access)>;

}  // namespace tensorkeep::server
