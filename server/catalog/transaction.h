// Running statements with typed parameters and results.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "server/catalog/rows.h"
#include "server/catalog/sql.h"

namespace tensorkeep::server {

// Returns a statement of the form "INSERT INTO table (a, b) VALUES ($1, $2)".
std::string InsertInto(std::string_view table, std::span<const std::string> columns);

// The first statement that fails aborts the transaction: later ones do nothing and return no rows,
// and that error is the transaction's result. So callers need not check each statement.
//
// A result that does not fit its struct, as rows.h defines that, aborts the transaction too.
class Transaction {
 public:
  Transaction(SqlConnection& connection, int64_t now_ms)
      : connection_(connection), now_ms_(now_ms) {}

  // The transaction's start time by the catalog's clock, which is the only clock used for leases
  // and ages.
  int64_t now_ms() const { return now_ms_; }
  const Status& status() const { return status_; }

  // Makes the transaction end with a rollback, even if all goes well.
  void DiscardChanges() { discarded_ = true; }
  bool discarded() const { return discarded_; }

  // Runs `body`, rolls back all that it changed, and returns its result.
  template <typename Body>
  auto Rehearse(Body body) {
    const size_t callbacks = after_commit_.size();
    const std::set<std::string> changed = changed_;
    Run("SAVEPOINT rehearsal");
    auto result = body();
    Run("ROLLBACK TO rehearsal");
    Run("RELEASE rehearsal");
    after_commit_.resize(callbacks);
    changed_ = changed;
    return result;
  }

  // `callback` runs on this thread once the transaction has committed, and not otherwise.
  void AfterCommit(std::function<void()> callback) { after_commit_.push_back(std::move(callback)); }
  std::vector<std::function<void()>> TakeCallbacks() { return std::move(after_commit_); }

  // Queues the new state of `subject` for the store's journal; see tables/revisions.h.
  void NoteChange(std::string subject) { changed_.insert(std::move(subject)); }
  std::set<std::string> TakeChanges() { return std::exchange(changed_, {}); }

  template <typename... Parameters>
  void Run(const std::string& sql, const Parameters&... parameters) {
    Execute(sql, std::array<SqlValue, sizeof...(Parameters)>{ToSql(parameters)...});
  }

  template <typename Row, typename... Parameters>
  std::vector<Row> All(const std::string& sql, const Parameters&... parameters) {
    StatusOr<std::vector<Row>> rows = ReadRows<Row>(
        Execute(sql, std::array<SqlValue, sizeof...(Parameters)>{ToSql(parameters)...}));
    status_.Update(rows.status());
    return std::move(rows).value_or(std::vector<Row>());
  }

  template <typename Row, typename... Parameters>
  std::optional<Row> First(const std::string& sql, const Parameters&... parameters) {
    std::vector<Row> rows = All<Row>(sql, parameters...);
    return rows.empty() ? std::nullopt : std::optional<Row>(std::move(rows[0]));
  }

  // Runs a query for one number, such as a count or a sum. Returns 0 for NULL or for no row.
  template <typename... Parameters>
  uint64_t Number(const std::string& sql, const Parameters&... parameters) {
    const auto rows = All<std::optional<uint64_t>>(sql, parameters...);
    return rows.empty() ? 0 : rows[0].value_or(0);
  }

  // `on_conflict` is empty, or an ON CONFLICT clause.
  template <typename Row>
  void Insert(std::string_view table, const Row& row, std::string_view on_conflict = "") {
    std::vector<std::string> columns;
    SqlRow values;
    ForEachColumn<Row>([&](const auto& column) {
      columns.emplace_back(column.name);
      values.push_back(ToSql(row.*column.field));
    });
    Execute(fmt::format("{} {}", InsertInto(table, columns), on_conflict), values);
  }

  // Writes the `changed` fields of `row`, and no others, to the table's row with the same `key`.
  template <typename Row, typename Key, typename... Fields>
  void Update(std::string_view table, const Row& row, Key Row::* key, Fields Row::*... changed) {
    static_assert(sizeof...(changed) > 0, "name the fields that have changed");
    Run(UpdateStatement(table, ColumnNameOf(key), std::array{ColumnNameOf(changed)...}), row.*key,
        row.*changed...);
  }

  // Runs a statement and returns its rows untyped.
  SqlResult Execute(const std::string& sql, std::span<const SqlValue> parameters);

 private:
  static std::string UpdateStatement(std::string_view table, std::string_view key,
                                     std::span<const std::string_view> columns);

  SqlConnection& connection_;
  const int64_t now_ms_;
  Status status_;
  bool discarded_ = false;
  std::vector<std::function<void()>> after_commit_;
  std::set<std::string> changed_;
};

}  // namespace tensorkeep::server
