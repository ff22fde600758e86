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
// and that error is the transaction's result. So callers need not check each statement. A result
// that does not fit its struct, as rows.h defines that, aborts the transaction too.
//
// Statements are queued, and sent together once the result of one is needed.
class Transaction {
 public:
  // The result of a queued query. It must not outlive its transaction.
  template <typename Row>
  class Later {
   public:
    // Call one of these, once.
    std::vector<Row> All() { return tx_->RowsOf<Row>(*result_); }
    std::optional<Row> First() {
      std::vector<Row> rows = All();
      return rows.empty() ? std::nullopt : std::optional<Row>(std::move(rows[0]));
    }

   private:
    friend class Transaction;
    Later(Transaction& tx, std::shared_ptr<std::optional<SqlResult>> result)
        : tx_(&tx), result_(std::move(result)) {}

    Transaction* tx_;
    std::shared_ptr<std::optional<SqlResult>> result_;
  };

  // Queues the transaction's beginning.
  Transaction(SqlConnection& connection, Access access)
      : connection_(connection), batch_{.begin = access} {}

  // The transaction's start time by the catalog's clock, which is the only clock used for leases
  // and ages. In a kAppend transaction, it is known once any result has been read.
  int64_t now_ms() const { return now_ms_; }
  // Covers the statements that have been sent.
  const Status& status() const { return status_; }
  uint64_t round_trips() const { return round_trips_; }

  // Sends the queued statements.
  void Flush();
  // Sends the queued statements along with the commit, after which only their results can be read.
  // The Catalog calls this for a body that has not.
  void Commit();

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
  void Run(std::string sql, const Parameters&... parameters) {
    Queue({std::move(sql), {ToSql(parameters)...}});
  }

  template <typename Row, typename... Parameters>
  Later<Row> Ask(std::string sql, const Parameters&... parameters) {
    return {*this, Queue({std::move(sql), {ToSql(parameters)...}})};
  }

  template <typename Row, typename... Parameters>
  std::vector<Row> All(std::string sql, const Parameters&... parameters) {
    return Ask<Row>(std::move(sql), parameters...).All();
  }

  template <typename Row, typename... Parameters>
  std::optional<Row> First(std::string sql, const Parameters&... parameters) {
    return Ask<Row>(std::move(sql), parameters...).First();
  }

  // Locks each name that the query returns, until the transaction ends. Later statements see what
  // the lock's former holders have committed.
  template <typename... Parameters>
  void Lock(LockMode mode, std::string query, const Parameters&... parameters) {
    Queue({std::move(query), {ToSql(parameters)...}, mode});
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
    Queue({fmt::format("{} {}", InsertInto(table, columns), on_conflict), std::move(values)});
  }

  // Writes the `changed` fields of `row`, and no others, to the table's row with the same `key`.
  template <typename Row, typename Key, typename... Fields>
  void Update(std::string_view table, const Row& row, Key Row::* key, Fields Row::*... changed) {
    static_assert(sizeof...(changed) > 0, "name the fields that have changed");
    Run(UpdateStatement(table, ColumnNameOf(key), std::array{ColumnNameOf(changed)...}), row.*key,
        row.*changed...);
  }

  // Returns where the statement's untyped rows will be once it has been sent.
  std::shared_ptr<std::optional<SqlResult>> Queue(SqlStatement statement);

 private:
  template <typename Row>
  std::vector<Row> RowsOf(std::optional<SqlResult>& result) {
    if (!result) Flush();
    StatusOr<std::vector<Row>> rows = ReadRows<Row>(std::move(result).value_or(SqlResult()));
    status_.Update(rows.status());
    return std::move(rows).value_or(std::vector<Row>());
  }

  static std::string UpdateStatement(std::string_view table, std::string_view key,
                                     std::span<const std::string_view> columns);

  SqlConnection& connection_;
  SqlBatch batch_;
  // One for each statement of the batch.
  std::vector<std::shared_ptr<std::optional<SqlResult>>> results_;
  int64_t now_ms_ = 0;
  uint64_t round_trips_ = 0;
  bool is_committed_ = false;
  Status status_;
  bool discarded_ = false;
  std::vector<std::function<void()>> after_commit_;
  std::set<std::string> changed_;
};

}  // namespace tensorkeep::server
