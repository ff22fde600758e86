// Writers take turns, on all servers together, at one lock that lasts until their transaction ends.
// Each then sees all that went before, as on SQLite, so none ever has to be tried again.
#include "server/catalog/postgres/connection.h"

#include <libpq-fe.h>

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

// From pg_type.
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

// A server that is cut off in the middle of a write must not keep the lock from the others.
constexpr const char* kWriterSettings = R"sql(
SET idle_in_transaction_session_timeout = '10s';
SET tcp_user_timeout = '10s';
SET lock_timeout = '30s';
SELECT set_config('synchronous_commit', 'on', false)
  WHERE current_setting('synchronous_commit') = 'off')sql";

// The number is "TKCATLOG" in ASCII.
constexpr const char* kBeginWriting =
    "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(6074022470305468231)";
constexpr const char* kBeginReading = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
constexpr const char* kNow = "SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint";

std::string OneLine(const char* message) {
  return absl::StrJoin(absl::StrSplit(message, absl::ByAnyChar(" \t\n"), absl::SkipEmpty()), " ");
}

// By the SQLSTATE.
StatusCode CodeOf(std::string_view state) {
  // A broken connection, an operator's shutdown, too many clients, a standby, or a long wait.
  for (const std::string_view passing : {"08", "57", "53300", "25006", "25P03", "55P03"}) {
    if (state.starts_with(passing)) return StatusCode::kUnavailable;
  }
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

std::vector<SqlRow> RowsOf(const PGresult* result) {
  std::vector<SqlRow> rows(PQntuples(result));
  for (int row = 0; row < PQntuples(result); ++row) {
    for (int column = 0; column < PQnfields(result); ++column)
      rows[row].push_back(ValueAt(result, row, column));
  }
  return rows;
}

// As libpq takes them. Text goes in the binary format, which has a length, so that a NUL is
// refused and does not cut it short.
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
  PostgresConnection(std::string url, Access access) : url_(std::move(url)), access_(access) {}

  StatusOr<int64_t> Begin(Access access) override {
    const std::string sql =
        fmt::format("{}; {}", access == Access::kWrite ? kBeginWriting : kBeginReading, kNow);
    StatusOr<Result> begun = Execute(sql.c_str());
    // Only now does it show that a connection broke while it was idle.
    if (!connection_) {
      TK_RETURN_IF_ERROR(Connect());
      begun = Execute(sql.c_str());
    }
    TK_RETURN_IF_ERROR(begun.status());
    return std::get<int64_t>(ValueAt(begun->get(), 0, 0));
  }

  StatusOr<std::vector<SqlRow>> Run(const std::string& sql,
                                    std::span<const SqlValue> given) override {
    const Parameters parameters(given);
    TK_ASSIGN_OR_RETURN(const std::string name, Prepare(sql, parameters));
    TK_ASSIGN_OR_RETURN(const Result result,
                        Check(PQexecPrepared(connection_.get(), name.c_str(), parameters.count(),
                                             parameters.values.data(), parameters.lengths.data(),
                                             parameters.is_binary.data(), /*resultFormat=*/0)));
    return RowsOf(result.get());
  }

  Status Commit() override { return Execute("COMMIT").status(); }
  void Rollback() override { Execute("ROLLBACK").IgnoreError(); }

 private:
  Status Connect() {
    // Or every transaction in the queue would wait for a timeout of its own.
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
    if (access_ == Access::kRead) return OkStatus();
    Status configured = Execute(kWriterSettings).status();
    if (!configured.ok()) connection_.reset();
    return configured;
  }

  // The statement's name.
  StatusOr<std::string> Prepare(const std::string& sql, const Parameters& parameters) {
    const std::string key = absl::StrJoin(parameters.types, " ") + sql;
    if (const auto found = prepared_.find(key); found != prepared_.end()) return found->second;
    // Text then sorts by its bytes, as on SQLite, whatever the database's locale.
    const std::string statement =
        sql.find("CREATE TABLE") == std::string::npos
            ? sql
            : absl::StrReplaceAll(sql, {{" TEXT", " TEXT COLLATE \"C\""}});
    const std::string name = std::to_string(prepared_.size());
    TK_RETURN_IF_ERROR(Check(PQprepare(connection_.get(), name.c_str(), statement.c_str(),
                                       parameters.count(), parameters.types.data()))
                           .status());
    return prepared_[key] = name;
  }

  StatusOr<Result> Execute(const char* sql) { return Check(PQexec(connection_.get(), sql)); }

  // Drops the connection if a new one could do better. libpq takes a null one, and fails.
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
  const Access access_;
  std::unique_ptr<PGconn, void (*)(PGconn*)> connection_{nullptr, PQfinish};
  // Bounded, since no statement's text holds a value.
  std::unordered_map<std::string, std::string> prepared_;
  Clock::time_point next_try_;
  Status last_refusal_;
};

}  // namespace

SqlConnector PostgresDatabase(std::string url) {
  return [url = std::move(url)](Access access) -> StatusOr<std::unique_ptr<SqlConnection>> {
    // libpq would quote what it cannot parse.
    PQconninfoOption* const parsed = PQconninfoParse(url.c_str(), nullptr);
    if (parsed == nullptr) {
      return Invalid(
          "the catalog's URL is malformed; write postgresql://USER@HOST/DATABASE, and any special "
          "character as %XX");
    }
    PQconninfoFree(parsed);
    return std::make_unique<PostgresConnection>(url, access);
  };
}

}  // namespace tensorkeep::server
