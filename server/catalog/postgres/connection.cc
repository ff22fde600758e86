// Writers on all servers are serialized by one advisory lock, which each holds until its
// transaction ends. As on SQLite, each then sees all earlier writes, so no transaction needs a
// retry.
#include "server/catalog/postgres/connection.h"

#include <libpq-fe.h>
#include <poll.h>

#include <charconv>
#include <chrono>
#include <unordered_map>

#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

namespace tensorkeep::server {
namespace {

using Clock = std::chrono::steady_clock;
using Result = std::unique_ptr<PGresult, void (*)(PGresult*)>;

// Type OIDs, from pg_type.
constexpr Oid kUnknownType = 0;
constexpr Oid kBigint = 20;
constexpr Oid kInteger = 23;
constexpr Oid kText = 25;
constexpr Oid kNumeric = 1700;

// The URL overrides these.
constexpr std::pair<const char*, const char*> kConnectionDefaults[] = {
    {"fallback_application_name", "tensorkeep"},
    {"client_encoding", "UTF8"},
    {"target_session_attrs", "read-write"},
    {"connect_timeout", "5"},
    {"keepalives_idle", "5"},
    {"keepalives_interval", "1"},
    {"tcp_user_timeout", "10000"},
};

// The timeouts keep a server that is disconnected in the middle of a write from holding the lock.
// The settings are local to the transaction, since a pooler may run the next one in another
// session. The lock's number is "TKCATLOG" in ASCII.
constexpr const char* kBeginWriting = R"sql(
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL idle_in_transaction_session_timeout = '10s';
SET LOCAL tcp_user_timeout = '10s';
SET LOCAL lock_timeout = '15s';
SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';
SELECT pg_advisory_xact_lock(6074022470305468231))sql";
constexpr const char* kBeginReading = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
constexpr const char* kNow = "SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint";

// Client-side timeouts. No PostgreSQL setting bounds a commit's wait for a synchronous standby, or
// helps if the database's process is stopped. Statements get longer, since they may be part of a
// schema migration.
constexpr std::chrono::seconds kBeginTimeout{20};
constexpr std::chrono::seconds kCommitTimeout{10};
constexpr std::chrono::seconds kStatementTimeout{300};

std::string OneLine(const char* message) {
  return absl::StrJoin(absl::StrSplit(message, absl::ByAnyChar(" \t\n"), absl::SkipEmpty()), " ");
}

// Maps a SQLSTATE to a status code.
StatusCode CodeOf(std::string_view state) {
  // A broken connection, an operator's shutdown, too many clients, a standby, or a long wait.
  for (const std::string_view passing : {"08", "57", "53300", "25006", "25P03", "55P03"}) {
    if (state.starts_with(passing)) return StatusCode::kUnavailable;
  }
  // Restoring a dump under a running server can cause these: a missing table or key, a changed
  // table, or a deadlock.
  if (state == "42P01" || state == "42P10" || state == "0A000" || state == "40P01")
    return StatusCode::kUnavailable;
  if (state == "53100") return StatusCode::kResourceExhausted;
  // Text with a NUL, or that is not UTF-8.
  if (state == "22021") return StatusCode::kInvalidArgument;
  return StatusCode::kInternal;
}

SqlValue ValueAt(const PGresult* result, int row, int column) {
  if (PQgetisnull(result, row, column) != 0) return {};
  const std::string_view text(PQgetvalue(result, row, column), PQgetlength(result, row, column));
  const Oid type = PQftype(result, column);
  if (type != kBigint && type != kInteger && type != kNumeric) return std::string(text);
  int64_t number = 0;
  std::from_chars(text.begin(), text.end(), number);
  return number;
}

SqlResult RowsOf(const PGresult* result) {
  SqlResult table = {.rows = std::vector<SqlRow>(PQntuples(result))};
  for (int column = 0; column < PQnfields(result); ++column) {
    table.columns.emplace_back(PQfname(result, column));
    for (int row = 0; row < PQntuples(result); ++row)
      table.rows[row].push_back(ValueAt(result, row, column));
  }
  return table;
}

// A statement's parameters in the form that libpq takes. Text is sent in the binary format, which
// has a length, so that a NUL is refused instead of truncating the text.
struct Parameters {
  explicit Parameters(std::span<const SqlValue> given) {
    digits.reserve(given.size());
    for (const SqlValue& value : given) {
      const auto* text = std::get_if<std::string>(&value);
      types.push_back(text != nullptr ? kText : kUnknownType);
      is_binary.push_back(text != nullptr ? 1 : 0);
      if (const auto* integer = std::get_if<int64_t>(&value)) {
        types.back() = kBigint;
        text = &digits.emplace_back(std::to_string(*integer));
      }
      values.push_back(text != nullptr ? text->c_str() : nullptr);
      lengths.push_back(text != nullptr ? static_cast<int>(text->size()) : 0);
    }
  }

  int count() const { return static_cast<int>(types.size()); }

  std::vector<std::string> digits;
  std::vector<Oid> types;
  std::vector<const char*> values;
  std::vector<int> lengths;
  std::vector<int> is_binary;
};

class PostgresConnection final : public SqlConnection {
 public:
  explicit PostgresConnection(std::string url) : url_(std::move(url)) {}

  StatusOr<int64_t> Begin(Access access) override {
    const std::string sql =
        fmt::format("{}; {}", access == Access::kWrite ? kBeginWriting : kBeginReading, kNow);
    const Clock::time_point start = Clock::now();
    StatusOr<Result> begun = Execute(sql.c_str(), kBeginTimeout);
    // A connection that broke while it was idle is detected only now, so reconnect and retry once.
    if (!connection_ && Clock::now() - start < kCommitTimeout) {
      TK_RETURN_IF_ERROR(Connect());
      begun = Execute(sql.c_str(), kBeginTimeout);
    }
    TK_RETURN_IF_ERROR(begun.status());
    return std::get<int64_t>(ValueAt(begun->get(), 0, 0));
  }

  StatusOr<SqlResult> Run(const std::string& sql, std::span<const SqlValue> given) override {
    const Parameters parameters(given);
    TK_ASSIGN_OR_RETURN(const std::string name, Prepare(sql, parameters));
    PQsendQueryPrepared(connection_.get(), name.c_str(), parameters.count(),
                        parameters.values.data(), parameters.lengths.data(),
                        parameters.is_binary.data(), /*resultFormat=*/0);
    TK_ASSIGN_OR_RETURN(const Result result, Await(kStatementTimeout));
    return RowsOf(result.get());
  }

  Status Commit() override {
    Status status = Execute("COMMIT", kCommitTimeout).status();
    if (!timed_out_) return status;
    // The stuck session still holds the lock, so fail fast for a while instead of queueing behind
    // it.
    next_try_ = Clock::now() + kCommitTimeout;
    last_refusal_ =
        Error(status.code(), "{} to a commit; is a synchronous standby away?", MessageOf(status));
    return last_refusal_;
  }
  void Rollback() override { Execute("ROLLBACK", kCommitTimeout).IgnoreError(); }

 private:
  Status Connect() {
    // Fail fast after a recent failure, so that queued transactions do not each wait for a timeout.
    if (Clock::now() < next_try_) return last_refusal_;
    std::vector<const char*> keywords;
    std::vector<const char*> values;
    for (const auto& [keyword, value] : kConnectionDefaults) {
      keywords.push_back(keyword);
      values.push_back(value);
    }
    keywords.insert(keywords.end(), {"dbname", nullptr});
    values.insert(values.end(), {url_.c_str(), nullptr});

    prepared_.clear();
    connection_.reset(PQconnectdbParams(keywords.data(), values.data(), /*expand_dbname=*/1));
    if (PQstatus(connection_.get()) != CONNECTION_OK) {
      next_try_ = Clock::now() + std::chrono::milliseconds(250);
      last_refusal_ = Check(nullptr).status();
      return last_refusal_;
    }
    PQsetNoticeProcessor(connection_.get(), [](void*, const char*) {}, nullptr);
    const StatusOr<Result> session = Execute("SELECT pg_backend_pid()", kCommitTimeout);
    if (!session.ok()) {
      connection_.reset();
      return session.status();
    }
    // A connection pooler reports a made-up process id, which differs from the backend's.
    pooled_ = ValueAt(session->get(), 0, 0) != SqlValue(int64_t{PQbackendPID(connection_.get())});
    return OkStatus();
  }

  // Returns the prepared statement's name. Behind a pooler the name is empty, since the session may
  // change.
  StatusOr<std::string> Prepare(const std::string& sql, const Parameters& parameters) {
    const std::string key = absl::StrJoin(parameters.types, " ") + sql;
    if (const auto found = prepared_.find(key); found != prepared_.end()) return found->second;
    // The "C" collation sorts text by its bytes, as SQLite does, whatever the database's locale.
    const std::string statement =
        sql.find("CREATE TABLE") == std::string::npos
            ? sql
            : absl::StrReplaceAll(sql, {{" TEXT", " TEXT COLLATE \"C\""}});
    const std::string name = pooled_ ? "" : std::to_string(prepared_.size());
    PQsendPrepare(connection_.get(), name.c_str(), statement.c_str(), parameters.count(),
                  parameters.types.data());
    TK_RETURN_IF_ERROR(Await(kStatementTimeout).status());
    return pooled_ ? name : prepared_[key] = name;
  }

  StatusOr<Result> Execute(const char* sql, std::chrono::seconds timeout) {
    PQsendQuery(connection_.get(), sql);
    return Await(timeout);
  }

  // Waits for the results of what was sent. Returns the first error, or else the last result.
  StatusOr<Result> Await(std::chrono::seconds timeout) {
    const Clock::time_point deadline = Clock::now() + timeout;
    Result last(nullptr, PQclear);
    timed_out_ = false;
    while (IsConnected()) {
      if (!WaitForResult(deadline)) {
        timed_out_ = true;
        connection_.reset();
        return Error(StatusCode::kUnavailable, "the catalog: no answer within {} s",
                     timeout.count());
      }
      Result next(PQgetResult(connection_.get()), PQclear);
      if (!next) break;
      if (!last || PQresultStatus(last.get()) != PGRES_FATAL_ERROR) last = std::move(next);
    }
    return Check(last.release());
  }

  bool IsConnected() const { return PQstatus(connection_.get()) == CONNECTION_OK; }

  // False if PQgetResult would still block at the deadline.
  bool WaitForResult(Clock::time_point deadline) {
    while (PQisBusy(connection_.get()) != 0) {
      const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
      pollfd socket = {.fd = PQsocket(connection_.get()), .events = POLLIN};
      if (poll(&socket, 1, static_cast<int>(std::max<int64_t>(left.count(), 0))) == 0) return false;
      if (PQconsumeInput(connection_.get()) == 0) break;
    }
    return true;
  }

  // Turns a failed result into a status, and drops the connection if reconnecting might help. Later
  // calls are safe, since libpq accepts a null connection and returns an error.
  StatusOr<Result> Check(PGresult* returned) {
    Result result(returned, PQclear);
    const ExecStatusType outcome = PQresultStatus(returned);
    if (outcome == PGRES_COMMAND_OK || outcome == PGRES_TUPLES_OK) return result;

    const char* const state = PQresultErrorField(returned, PG_DIAG_SQLSTATE);
    const char* const message = PQresultErrorField(returned, PG_DIAG_MESSAGE_PRIMARY);
    const bool broken = state == nullptr || PQstatus(connection_.get()) != CONNECTION_OK;
    Status error = Error(broken ? StatusCode::kUnavailable : CodeOf(state), "the catalog: {}",
                         OneLine(message != nullptr ? message : PQerrorMessage(connection_.get())));
    if (absl::IsUnavailable(error)) connection_.reset();
    return error;
  }

  const std::string url_;
  std::unique_ptr<PGconn, void (*)(PGconn*)> connection_{nullptr, PQfinish};
  // Maps statements to their names. The size is bounded, since values are always passed as
  // parameters.
  std::unordered_map<std::string, std::string> prepared_;
  bool pooled_ = false;
  bool timed_out_ = false;
  Clock::time_point next_try_;
  Status last_refusal_;
};

}  // namespace

SqlConnector PostgresDatabase(std::string url) {
  return [url = std::move(url)](Access /*access*/) -> StatusOr<std::unique_ptr<SqlConnection>> {
    // libpq's own error is not used, because it may quote a password.
    PQconninfoOption* const parsed = PQconninfoParse(url.c_str(), nullptr);
    if (parsed == nullptr) {
      return Invalid(
          "the catalog's URL is malformed; write postgresql://USER@HOST/DATABASE, and any special "
          "character as %XX");
    }
    PQconninfoFree(parsed);
    return std::make_unique<PostgresConnection>(url);
  };
}

CatalogLocation LocatePostgres(Transaction& tx, const std::string& url) {
  CatalogLocation location = tx.First<CatalogLocation>(R"sql(
SELECT
  system_identifier || '/' || (SELECT oid FROM pg_database WHERE datname = current_database())
    AS lineage,
  extract(epoch FROM pg_postmaster_start_time())::text AS instance,
  (SELECT COUNT(*) FROM whole_catalog WHERE to_regclass('whole_catalog_pkey') IS NOT NULL)
    AS is_whole
FROM pg_control_system())sql")
                                 .value_or(CatalogLocation());
  location.address = "postgresql: ";
  const std::unique_ptr<PQconninfoOption, void (*)(PQconninfoOption*)> options(
      PQconninfoParse(url.c_str(), nullptr), PQconninfoFree);
  for (const PQconninfoOption* each = options.get(); each != nullptr && each->keyword != nullptr;
       ++each) {
    const std::string_view keyword = each->keyword;
    if (keyword != "host" && keyword != "hostaddr" && keyword != "port" && keyword != "service")
      continue;
    const char* const value = each->val != nullptr ? each->val : std::getenv(each->envvar);
    location.address += fmt::format("{}={} ", keyword, value != nullptr ? value : "");
  }
  return location;
}

}  // namespace tensorkeep::server
