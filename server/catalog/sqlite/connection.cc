#include "server/catalog/sqlite/connection.h"

#include <unordered_map>

#include <sqlite3.h>

#include "core/base/hash.h"
#include "server/catalog/rows.h"
#include "server/catalog/sqlite/vfs.h"
#include "server/catalog/sqlite/witness.h"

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

struct LineageRow {
  std::string id;
  uint64_t commits = 0;

  static auto Columns() {
    using Row = LineageRow;
    return std::tuple(TK_COLUMN(id), TK_COLUMN(commits));
  }
};

class SqliteConnection final : public SqlConnection {
 public:
  SqliteConnection(Os& os, std::shared_ptr<sqlite3_vfs> vfs) : os_(os), vfs_(std::move(vfs)) {}

  Status OpenInMemory() { return Attach(":memory:", SQLITE_OPEN_READWRITE, nullptr); }

  Status Open(const Path& file, Access access) {
    const int mode = access == Access::kWrite ? SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE
                                              : SQLITE_OPEN_READONLY;
    TK_RETURN_IF_ERROR(Attach(file.c_str(), mode, vfs_->zName));
    TK_RETURN_IF_ERROR(RunAll({"PRAGMA busy_timeout = 10000", "PRAGMA temp_store = MEMORY"}));
    // This query opens the write-ahead log now, and not under load, when file descriptors may have
    // run out.
    if (access == Access::kRead) return RunAll({"SELECT * FROM lineage"});

    TK_RETURN_IF_ERROR(RunAll({
        "PRAGMA synchronous = FULL",
        "PRAGMA journal_mode = WAL",
        // A short log keeps the folder's size close to that of its objects.
        "PRAGMA wal_autocheckpoint = 128",
        "PRAGMA journal_size_limit = 1048576",
        // Empties the log that a killed process has left.
        "PRAGMA wal_checkpoint(TRUNCATE)",
    }));
    return OpenWitness(file.parent_path() / kWitnessFile);
  }

  StatusOr<SqlAnswers> Run(const SqlBatch& batch) override {
    SqlAnswers answers;
    if (batch.begin) {
      TK_RETURN_IF_ERROR(RunAll({batch.begin == Access::kRead ? "BEGIN" : "BEGIN IMMEDIATE"}));
      changes_at_begin_ = sqlite3_total_changes64(database_.get());
      answers.now_ms = os_.NowUnixMs();
    }
    for (const SqlStatement& statement : batch.statements) {
      SqlResult& result = answers.results.emplace_back();
      if (statement.lock) continue;
      TK_ASSIGN_OR_RETURN(result, Execute(statement.sql, statement.parameters));
    }
    if (batch.commit) TK_RETURN_IF_ERROR(Commit());
    return answers;
  }

  void Rollback() override { RunAll({"ROLLBACK"}).IgnoreError(); }

  StatusOr<std::string> Serialize() {
    sqlite3_int64 size = 0;
    const std::unique_ptr<unsigned char, void (*)(void*)> bytes(
        sqlite3_serialize(database_.get(), "main", &size, 0), sqlite3_free);
    if (!bytes) return Error(StatusCode::kInternal, "the catalog is too large to copy");
    return std::string(reinterpret_cast<const char*>(bytes.get()), size);
  }

 private:
  using Statement = std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)>;

  StatusOr<SqlResult> Execute(const std::string& sql, std::span<const SqlValue> parameters) {
    TakeVfsError().IgnoreError();  // Discard any error that SQLite recovered from.
    TK_ASSIGN_OR_RETURN(sqlite3_stmt* const statement, Prepare(sql));
    const Statement reset_on_return(statement, sqlite3_reset);
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (Bind(statement, i + 1, parameters[i]) != SQLITE_OK) return LastError();
    }
    SqlResult result;
    int step = SQLITE_ROW;
    while ((step = sqlite3_step(statement)) == SQLITE_ROW) {
      SqlRow& row = result.rows.emplace_back();
      for (int i = 0; i < sqlite3_column_count(statement); ++i) {
        row.push_back(ColumnOf(statement, i));
        if (result.rows.size() == 1) result.columns.emplace_back(sqlite3_column_name(statement, i));
      }
    }
    if (step != SQLITE_DONE) return LastError();
    return result;
  }

  Status Commit() {
    if (!witness_ || sqlite3_total_changes64(database_.get()) == changes_at_begin_)
      return RunAll({"COMMIT"});
    TK_ASSIGN_OR_RETURN(const Lineage lineage,
                        LineageFrom("UPDATE lineage SET commits = commits + 1 RETURNING *"));
    TK_RETURN_IF_ERROR(RunAll({"COMMIT"}));
    witness_->Note(lineage);
    return OkStatus();
  }

  Status Attach(const char* file, int mode, const char* vfs) {
    sqlite3* database = nullptr;
    const int result = sqlite3_open_v2(file, &database, mode | SQLITE_OPEN_NOMUTEX, vfs);
    database_.reset(database);
    return result == SQLITE_OK ? OkStatus() : LastError();
  }

  Status OpenWitness(const Path& path) {
    TK_RETURN_IF_ERROR(
        RunAll({"CREATE TABLE IF NOT EXISTS lineage (id TEXT NOT NULL, commits BIGINT NOT NULL)"}));
    const SqlValue id = RandomHash().Hex();
    TK_RETURN_IF_ERROR(
        Execute("INSERT INTO lineage SELECT $1, 0 WHERE NOT EXISTS (SELECT 1 FROM lineage)",
                {&id, 1})
            .status());
    TK_ASSIGN_OR_RETURN(const Lineage lineage, LineageFrom("SELECT * FROM lineage"));
    TK_ASSIGN_OR_RETURN(witness_, Witness::Open(os_, path, lineage));
    return OkStatus();
  }

  StatusOr<Lineage> LineageFrom(const std::string& sql) {
    TK_ASSIGN_OR_RETURN(SqlResult result, Execute(sql, {}));
    TK_ASSIGN_OR_RETURN(const auto rows, ReadRows<LineageRow>(std::move(result)));
    if (rows.empty()) return Damaged("the catalog has lost its identity");
    return Lineage{rows[0].id, rows[0].commits};
  }

  Status RunAll(std::initializer_list<const char*> statements) {
    for (const char* sql : statements) TK_RETURN_IF_ERROR(Execute(sql, {}).status());
    return OkStatus();
  }

  StatusOr<sqlite3_stmt*> Prepare(const std::string& sql) {
    if (const auto found = prepared_.find(sql); found != prepared_.end())
      return found->second.get();
    sqlite3_stmt* statement = nullptr;
    if (sqlite3_prepare_v2(database_.get(), sql.c_str(), -1, &statement, nullptr) != SQLITE_OK)
      return LastError();
    prepared_.emplace(sql, Statement(statement, sqlite3_finalize));
    return statement;
  }

  Status LastError() const {
    const int error = sqlite3_errcode(database_.get());
    const Status cause = TakeVfsError();
    StatusCode code = StatusCode::kInternal;
    if (absl::IsResourceExhausted(cause)) code = StatusCode::kResourceExhausted;
    if (error == SQLITE_BUSY) code = StatusCode::kUnavailable;
    if (cause.ok() && (error == SQLITE_CORRUPT || error == SQLITE_NOTADB))
      code = StatusCode::kDataLoss;
    return Error(code, "the catalog: {}",
                 cause.ok() ? sqlite3_errmsg(database_.get()) : MessageOf(cause));
  }

  Os& os_;
  const std::shared_ptr<sqlite3_vfs> vfs_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> database_{nullptr, sqlite3_close};
  // The size is bounded, since values are always passed as parameters.
  std::unordered_map<std::string, Statement> prepared_;
  std::optional<Witness> witness_;  // Set only on the writing connection.
  int64_t changes_at_begin_ = 0;
};

}  // namespace

SqlConnector SqliteDatabase(Os& os, const Path& file) {
  return [&os, file,
          vfs = RegisterVfs(os, file)](Access access) -> StatusOr<std::unique_ptr<SqlConnection>> {
    if (access == Access::kAppend) return nullptr;
    auto connection = std::make_unique<SqliteConnection>(os, vfs);
    TK_RETURN_IF_ERROR(connection->Open(file, access));
    return connection;
  };
}

StatusOr<std::string> MakeSqliteFile(absl::FunctionRef<Status(SqlConnection&)> fill) {
  SqliteConnection connection(Os::Real(), nullptr);
  TK_RETURN_IF_ERROR(connection.OpenInMemory());
  TK_RETURN_IF_ERROR(fill(connection));
  return connection.Serialize();
}

}  // namespace tensorkeep::server
