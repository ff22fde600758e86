// Running statements with typed parameters and results.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "core/base/hash.h"
#include "server/catalog/sql.h"

namespace tensorkeep::server {

// Integers, booleans and enumerations are BIGINT; a hash is TEXT in hex; an empty optional is NULL.
template <typename T>
SqlValue ToSql(const T& value) {
  if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
    return static_cast<int64_t>(value);
  } else if constexpr (std::is_same_v<T, Hash>) {
    return value.Hex();
  } else if constexpr (requires { value.has_value(); }) {
    return value ? ToSql(*value) : SqlValue();
  } else {
    return std::string(value);
  }
}

// NULL, or a value of the wrong type, leaves `to` as it is.
template <typename T>
void FromSql(SqlValue& value, T& to) {
  if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
    if (const auto* integer = std::get_if<int64_t>(&value)) to = static_cast<T>(*integer);
  } else if constexpr (std::is_same_v<T, Hash>) {
    if (const auto* text = std::get_if<std::string>(&value))
      to = Hash::FromHex(*text).value_or(Hash());
  } else if constexpr (requires { to.has_value(); }) {
    if (!std::holds_alternative<std::monostate>(value)) FromSql(value, to.emplace());
  } else {
    if (auto* text = std::get_if<std::string>(&value)) to = std::move(*text);
  }
}

inline std::string InsertInto(std::string_view table, size_t column_count) {
  std::string sql = fmt::format("INSERT INTO {} VALUES ($1", table);
  for (size_t i = 2; i <= column_count; ++i) sql += fmt::format(", ${}", i);
  return sql + ")";
}

// The first statement that fails dooms the transaction: later ones do nothing and return no rows,
// and that error is its result. So code within a transaction checks nothing but its own rules.
//
// A result row is read into a single value, or into a struct whose `Columns()` ties its fields.
class Transaction {
 public:
  Transaction(SqlConnection& connection, int64_t now_ms)
      : connection_(connection), now_ms_(now_ms) {}

  // By the catalog's clock, which alone decides about leases and ages.
  int64_t now_ms() const { return now_ms_; }
  const Status& status() const { return status_; }

  // Makes the transaction end with a rollback, even if all goes well.
  void DiscardChanges() { discarded_ = true; }
  bool discarded() const { return discarded_; }

  // Returns what `body` returns, and takes back all that it changed.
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

  // The store's journal must learn the new state of `subject`; see revision_tables.h.
  void NoteChange(std::string subject) { changed_.insert(std::move(subject)); }
  std::set<std::string> TakeChanges() { return std::exchange(changed_, {}); }

  template <typename... Parameters>
  void Run(const std::string& sql, const Parameters&... parameters) {
    Execute(sql, std::array<SqlValue, sizeof...(Parameters)>{ToSql(parameters)...});
  }

  template <typename Row, typename... Parameters>
  std::vector<Row> All(const std::string& sql, const Parameters&... parameters) {
    std::vector<Row> rows;
    for (SqlRow& values :
         Execute(sql, std::array<SqlValue, sizeof...(Parameters)>{ToSql(parameters)...})) {
      Row& row = rows.emplace_back();
      if constexpr (requires { row.Columns(); }) {
        size_t column = 0;
        std::apply([&](auto&... fields) { (FromSql(values.at(column++), fields), ...); },
                   row.Columns());
      } else {
        FromSql(values[0], row);
      }
    }
    return rows;
  }

  template <typename Row, typename... Parameters>
  std::optional<Row> First(const std::string& sql, const Parameters&... parameters) {
    std::vector<Row> rows = All<Row>(sql, parameters...);
    return rows.empty() ? std::nullopt : std::optional<Row>(std::move(rows[0]));
  }

  // For a count or a sum. No row, and NULL, are 0.
  template <typename... Parameters>
  uint64_t Number(const std::string& sql, const Parameters&... parameters) {
    return First<uint64_t>(sql, parameters...).value_or(0);
  }

  // With the row's columns as the parameters.
  template <typename Row>
  void RunWith(const std::string& sql, Row row) {
    std::apply([&](const auto&... fields) { Run(sql, fields...); }, row.Columns());
  }

  // For rows of any shape.
  std::vector<SqlRow> Execute(const std::string& sql, std::span<const SqlValue> parameters) {
    if (!status_.ok()) return {};
    StatusOr<std::vector<SqlRow>> rows = connection_.Run(sql, parameters);
    status_ = rows.status();
    return std::move(rows).value_or(std::vector<SqlRow>());
  }

 private:
  SqlConnection& connection_;
  const int64_t now_ms_;
  Status status_;
  bool discarded_ = false;
  std::vector<std::function<void()>> after_commit_;
  std::set<std::string> changed_;
};

}  // namespace tensorkeep::server
