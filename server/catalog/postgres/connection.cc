// On all servers together, one advisory lock lets one kWrite transaction run at a time. As on
// SQLite, each then sees all earlier ones, so none needs a retry. kAppend transactions do not take
// that lock, only those that they ask for by name.
#include "server/catalog/postgres/connection.h"

#include <libpq-fe.h>

#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>

#include "server/catalog/postgres/pipeline.h"

namespace tensorkeep::server {
namespace {

using Clock = std::chrono::steady_clock;

// Client-side timeouts. No PostgreSQL setting bounds a commit's wait for a synchronous standby, or
// helps if the database's process is stopped. Statements get longer, since they may be part of a
// schema migration.
constexpr std::chrono::seconds kLockTimeout{20};
constexpr std::chrono::seconds kCommitTimeout{10};
constexpr std::chrono::seconds kStatementTimeout{300};

// The timeouts keep a server that is disconnected in the middle of a write from holding its locks.
// The settings are local to the transaction, since a pooler may run the next one in another
// session.
constexpr const char* kSettingsOfWriters = R"sql(
SELECT set_config('idle_in_transaction_session_timeout', '10s', true),
  set_config('tcp_user_timeout', '10s', true), set_config('tcp_keepalives_idle', '5s', true),
  set_config('tcp_keepalives_interval', '1s', true), set_config('lock_timeout', '15s', true),
  CASE WHEN current_setting('synchronous_commit') = 'off'
    THEN set_config('synchronous_commit', 'on', true) END)sql";
// The numbers are "TKCATLOG" and "TKEP" in ASCII.
constexpr const char* kWritersLock = "SELECT pg_advisory_xact_lock(6074022470305468231)";
constexpr int kNamedLocks = 1414219088;
constexpr const char* kNow = "SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint";

// The last of these steps returns the time.
std::vector<Pipeline::Step> StepsToBegin(Access access) {
  std::vector<const char*> statements = {"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"};
  if (access != Access::kRead)
    statements = {"BEGIN ISOLATION LEVEL READ COMMITTED", kSettingsOfWriters};
  if (access == Access::kWrite) statements.push_back(kWritersLock);
  statements.push_back(kNow);
  std::vector<Pipeline::Step> steps;
  steps.reserve(statements.size());
  for (const char* sql : statements) steps.push_back({sql, {}, kLockTimeout});
  return steps;
}

Pipeline::Step StepFor(const SqlStatement& statement, Access access) {
  // A segment's statements are all short, and its client is waiting.
  const auto timeout = access == Access::kAppend ? kLockTimeout : kStatementTimeout;
  std::string sql = statement.sql;
  if (statement.lock) {
    sql = fmt::format("SELECT pg_advisory_xact_lock{}({}, hashtext(name)) FROM ({}) AS names(name)",
                      statement.lock == LockMode::kShared ? "_shared" : "", kNamedLocks, sql);
  } else if (absl::StrContains(sql, "CREATE TABLE")) {
    // The "C" collation sorts text by its bytes, as SQLite does, whatever the database's locale.
    absl::StrReplaceAll({{" TEXT", " TEXT COLLATE \"C\""}}, &sql);
  }
  return {std::move(sql), statement.parameters, timeout};
}

class PostgresConnection final : public SqlConnection {
 public:
  explicit PostgresConnection(std::string url) : url_(std::move(url)) {}

  StatusOr<SqlAnswers> Run(const SqlBatch& batch) override {
    if (!batch.begin) return Exchange(batch);
    access_ = *batch.begin;
    const Clock::time_point start = Clock::now();
    if (pipeline_.IsOpen()) {
      StatusOr<SqlAnswers> answers = Exchange(batch);
      // The connection may have broken unnoticed while it was idle. Try once more on a new one,
      // unless the batch may have committed.
      if (answers.ok() || pipeline_.IsOpen() || batch.commit ||
          Clock::now() - start >= kCommitTimeout)
        return answers;
    }
    TK_RETURN_IF_ERROR(Connect());
    return Exchange(batch);
  }

  void Rollback() override {
    if (!pipeline_.IsInTransaction()) return;
    const Pipeline::Step rollback = {"ROLLBACK", {}, kCommitTimeout};
    pipeline_.Run({&rollback, 1}).IgnoreError();
  }

 private:
  Status Connect() {
    // Fail fast after a recent failure, so that queued transactions do not each wait for a timeout.
    if (Clock::now() < next_try_) return last_refusal_;
    last_refusal_ = pipeline_.Open(url_);
    if (!last_refusal_.ok()) next_try_ = Clock::now() + std::chrono::milliseconds(250);
    return last_refusal_;
  }

  StatusOr<SqlAnswers> Exchange(const SqlBatch& batch) {
    std::vector<Pipeline::Step> steps;
    if (batch.begin) steps = StepsToBegin(*batch.begin);
    const size_t first = steps.size();
    for (const SqlStatement& statement : batch.statements)
      steps.push_back(StepFor(statement, access_));
    if (batch.commit) steps.push_back({"COMMIT", {}, kCommitTimeout});

    StatusOr<std::vector<SqlResult>> results = pipeline_.Run(steps);
    if (batch.commit && pipeline_.timed_out_step() == steps.size() - 1) {
      // The stuck session still holds its locks, so fail fast for a while instead of queueing
      // behind it.
      next_try_ = Clock::now() + kCommitTimeout;
      last_refusal_ =
          Error(StatusCode::kUnavailable, "{} to a commit; is a synchronous standby away?",
                MessageOf(results.status()));
      return last_refusal_;
    }
    TK_RETURN_IF_ERROR(results.status());
    SqlAnswers answers;
    if (batch.begin) answers.now_ms = std::get<int64_t>((*results)[first - 1].rows.at(0).at(0));
    for (size_t i = 0; i < batch.statements.size(); ++i)
      answers.results.push_back(std::move((*results)[first + i]));
    return answers;
  }

  const std::string url_;
  Pipeline pipeline_;
  Access access_ = Access::kRead;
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
