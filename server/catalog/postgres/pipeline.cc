#include "server/catalog/postgres/pipeline.h"

#include <libpq-fe.h>
#include <poll.h>

#include <charconv>

#include <absl/strings/str_join.h>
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

}  // namespace

Status Pipeline::Open(const std::string& url) {
  std::vector<const char*> keywords;
  std::vector<const char*> values;
  for (const auto& [keyword, value] : kConnectionDefaults) {
    keywords.push_back(keyword);
    values.push_back(value);
  }
  keywords.insert(keywords.end(), {"dbname", nullptr});
  values.insert(values.end(), {url.c_str(), nullptr});
  prepared_.clear();
  connection_ = {PQconnectdbParams(keywords.data(), values.data(), /*expand_dbname=*/1), PQfinish};
  if (PQstatus(connection_.get()) != CONNECTION_OK || PQenterPipelineMode(connection_.get()) == 0)
    return ErrorOf(nullptr);
  PQsetNoticeProcessor(connection_.get(), [](void*, const char*) {}, nullptr);

  is_pooled_ = true;
  const Step ask = {"SELECT pg_backend_pid()", {}, std::chrono::seconds(10)};
  const StatusOr<std::vector<SqlResult>> session = Run({&ask, 1});
  if (!session.ok()) {
    connection_.reset();
    return session.status();
  }
  // A connection pooler reports a made-up process id, which differs from the backend's.
  is_pooled_ =
      session->front().rows.at(0).at(0) != SqlValue(int64_t{PQbackendPID(connection_.get())});
  return OkStatus();
}

bool Pipeline::IsOpen() {
  // A database that ends a session sends an error, and then the end of the stream.
  for (int i = 0; i < 2; ++i) {
    pollfd socket = {.fd = PQsocket(connection_.get()), .events = POLLIN};
    if (socket.fd < 0 || poll(&socket, 1, 0) <= 0) break;
    PQconsumeInput(connection_.get());
  }
  return PQstatus(connection_.get()) == CONNECTION_OK;
}

bool Pipeline::IsInTransaction() const {
  const PGTransactionStatusType status = PQtransactionStatus(connection_.get());
  return status != PQTRANS_IDLE && status != PQTRANS_UNKNOWN;
}

StatusOr<std::vector<SqlResult>> Pipeline::Run(std::span<const Step> steps) {
  timed_out_step_.reset();
  const std::vector<Awaited> awaited = Send(steps);
  if (PQpipelineSync(connection_.get()) == 0) return ErrorOf(nullptr);
  return Receive(steps, awaited);
}

// A failure to send shows in Run or in Receive. libpq accepts a null connection.
std::vector<Pipeline::Awaited> Pipeline::Send(std::span<const Step> steps) {
  PGconn* const connection = connection_.get();
  std::vector<Awaited> awaited;
  std::unordered_map<std::string, std::string> preparing;
  for (size_t i = 0; i < steps.size(); ++i) {
    // The database holds results back until it is told to send them. Have the earlier ones first,
    // so that each wait has its own timeout.
    if (i > 0 && steps[i].timeout != steps[i - 1].timeout) PQsendFlushRequest(connection);
    const Parameters parameters(steps[i].parameters);
    std::string name;
    const std::string key = absl::StrJoin(parameters.types, " ") + steps[i].sql;
    if (const auto found = prepared_.find(key); found != prepared_.end()) {
      name = found->second;
    } else if (preparing.contains(key)) {
      name = preparing[key];
    } else {
      if (!is_pooled_) name = preparing[key] = std::to_string(name_count_++);
      PQsendPrepare(connection, name.c_str(), steps[i].sql.c_str(), parameters.count(),
                    parameters.types.data());
      awaited.push_back({i, key, name});
    }
    PQsendQueryPrepared(connection, name.c_str(), parameters.count(), parameters.values.data(),
                        parameters.lengths.data(), parameters.is_binary.data(), /*resultFormat=*/0);
    awaited.push_back({i});
  }
  return awaited;
}

StatusOr<std::vector<SqlResult>> Pipeline::Receive(std::span<const Step> steps,
                                                   std::span<const Awaited> awaited) {
  std::vector<SqlResult> results(steps.size());
  Status first_error;
  // The results are followed by one more, which marks the end.
  for (size_t next = 0; next <= awaited.size();) {
    const size_t step = next < awaited.size() ? awaited[next].step : steps.size() - 1;
    if (!WaitForResult(steps[step].timeout)) {
      timed_out_step_ = step;
      connection_.reset();
      return Error(StatusCode::kUnavailable, "the catalog: no answer within {} s",
                   steps[step].timeout.count());
    }
    const Result result(PQgetResult(connection_.get()), PQclear);
    const ExecStatusType outcome = PQresultStatus(result.get());
    if (outcome == PGRES_PIPELINE_SYNC) break;
    // A null follows each statement's result.
    if (!result && PQstatus(connection_.get()) == CONNECTION_OK) continue;
    if (next == awaited.size() || outcome == PGRES_FATAL_ERROR) {
      Status error = ErrorOf(result.get());
      if (next == awaited.size()) connection_.reset();
      if (!connection_) return error;
      first_error.Update(error);
    } else if (outcome != PGRES_PIPELINE_ABORTED && awaited[next].key.empty()) {
      results[step] = RowsOf(result.get());
    } else if (outcome != PGRES_PIPELINE_ABORTED && !is_pooled_) {
      prepared_[awaited[next].key] = awaited[next].name;
    }
    ++next;
  }
  TK_RETURN_IF_ERROR(first_error);
  return results;
}

bool Pipeline::WaitForResult(std::chrono::seconds timeout) {
  const Clock::time_point deadline = Clock::now() + timeout;
  while (PQisBusy(connection_.get()) != 0) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    pollfd socket = {.fd = PQsocket(connection_.get()), .events = POLLIN};
    if (poll(&socket, 1, static_cast<int>(std::max<int64_t>(left.count(), 0))) == 0) return false;
    if (PQconsumeInput(connection_.get()) == 0) break;
  }
  return true;
}

Status Pipeline::ErrorOf(const PGresult* failed) {
  const char* const state = PQresultErrorField(failed, PG_DIAG_SQLSTATE);
  const char* const message = PQresultErrorField(failed, PG_DIAG_MESSAGE_PRIMARY);
  const bool broken = state == nullptr || PQstatus(connection_.get()) != CONNECTION_OK;
  Status error = Error(broken ? StatusCode::kUnavailable : CodeOf(state), "the catalog: {}",
                       OneLine(message != nullptr ? message : PQerrorMessage(connection_.get())));
  if (absl::IsUnavailable(error)) connection_.reset();
  return error;
}

}  // namespace tensorkeep::server
