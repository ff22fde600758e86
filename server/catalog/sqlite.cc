#include "server/catalog/sqlite.h"

#include <unordered_map>

#include <sqlite3.h>

namespace tensorkeep::server {
namespace {

SqlValue ColumnOf(sqlite3_stmt* statement, int column) {
  const int type = sqlite3_column_type(statement, column);
  if (type == SQLITE_NULL) return {};
  if (type == SQLITE_INTEGER) return int64_t{sqlite3_column_int64(statement, column)};
  const auto* text = reinterpret_cast<const char*>(sqlite3_column_text(statement, column));
  return std::string(text, sqlite3_column_bytes(statement, column));
}

int Bind(sqlite3_stmt* statement, size_t number, const SqlValue& value) {
  // SQLite numbers "$N" by first appearance, not by N.
  const int index = sqlite3_bind_parameter_index(statement, fmt::format("${}", number).c_str());
  if (const auto* integer = std::get_if<int64_t>(&value))
    return sqlite3_bind_int64(statement, index, *integer);
  if (const auto* text = std::get_if<std::string>(&value)) {
    return sqlite3_bind_text64(statement, index, text->data(), text->size(), SQLITE_STATIC,
                               SQLITE_UTF8);
  }
  return sqlite3_bind_null(statement, index);
}

class SqliteConnection final : public SqlConnection {
 public:
  SqliteConnection(Os& os, sqlite3* database) : os_(os), database_(database, sqlite3_close) {}

  StatusOr<int64_t> Begin(Access access) override {
    TK_RETURN_IF_ERROR(Run(access == Access::kWrite ? "BEGIN IMMEDIATE" : "BEGIN", {}).status());
    return os_.NowUnixMs();
  }

  StatusOr<std::vector<SqlRow>> Run(const std::string& sql,
                                    std::span<const SqlValue> parameters) override {
    TK_ASSIGN_OR_RETURN(sqlite3_stmt* const statement, Prepare(sql));
    const Statement reset_on_return(statement, sqlite3_reset);
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (Bind(statement, i + 1, parameters[i]) != SQLITE_OK) return LastError();
    }
    std::vector<SqlRow> rows;
    while (true) {
      const int result = sqlite3_step(statement);
      if (result == SQLITE_DONE) return rows;
      if (result != SQLITE_ROW) return LastError();
      SqlRow& row = rows.emplace_back();
      for (int i = 0; i < sqlite3_column_count(statement); ++i)
        row.push_back(ColumnOf(statement, i));
    }
  }

  Status Commit() override { return Run("COMMIT", {}).status(); }
  void Rollback() override { Run("ROLLBACK", {}).IgnoreError(); }

  Status LastError() const {
    const int error = sqlite3_errcode(database_.get());
    StatusCode code = StatusCode::kInternal;
    if (error == SQLITE_FULL) code = StatusCode::kResourceExhausted;
    if (error == SQLITE_BUSY) code = StatusCode::kUnavailable;
    if (error == SQLITE_CORRUPT || error == SQLITE_NOTADB) code = StatusCode::kDataLoss;
    return Error(code, "the catalog: {}", sqlite3_errmsg(database_.get()));
  }

 private:
  using Statement = std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)>;

  StatusOr<sqlite3_stmt*> Prepare(const std::string& sql) {
    if (const auto found = prepared_.find(sql); found != prepared_.end())
      return found->second.get();
    sqlite3_stmt* statement = nullptr;
    if (sqlite3_prepare_v2(database_.get(), sql.c_str(), -1, &statement, nullptr) != SQLITE_OK)
      return LastError();
    prepared_.emplace(sql, Statement(statement, sqlite3_finalize));
    return statement;
  }

  Os& os_;
  const std::unique_ptr<sqlite3, int (*)(sqlite3*)> database_;
  // Bounded, since no statement's text holds a value.
  std::unordered_map<std::string, Statement> prepared_;
};

}  // namespace

StatusOr<std::unique_ptr<SqlConnection>> ConnectToSqlite(Os& os, const Path& file, Access access) {
  const bool writer = access == Access::kWrite;
  const int mode = writer ? SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE : SQLITE_OPEN_READONLY;
  sqlite3* database = nullptr;
  const int result = sqlite3_open_v2(file.c_str(), &database, mode | SQLITE_OPEN_NOMUTEX, nullptr);
  auto connection = std::make_unique<SqliteConnection>(os, database);
  if (result != SQLITE_OK) return connection->LastError();

  std::vector<std::string> pragmas = {"busy_timeout = 10000", "temp_store = MEMORY"};
  if (writer) {
    // A short log keeps the folder's size close to that of its objects.
    pragmas.insert(pragmas.end(), {"journal_mode = WAL", "synchronous = FULL",
                                   "wal_autocheckpoint = 128", "journal_size_limit = 1048576"});
  }
  for (const std::string& pragma : pragmas)
    TK_RETURN_IF_ERROR(connection->Run("PRAGMA " + pragma, {}).status());
  return connection;
}

}  // namespace tensorkeep::server
