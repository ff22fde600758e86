// Converts between SQL rows and structs. Columns are matched by name, and their types are checked.
//
// A struct that stands for a row lists its columns:
//
//   static auto Columns() {
//     using Row = NoteRow;
//     return std::tuple(TK_COLUMN(name), Column("value_text", &Row::value));
//   }
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "core/base/hash.h"
#include "server/catalog/sql.h"

namespace tensorkeep::server {

// Ties a field of a struct to the column of that name.
template <typename Row, typename T>
struct Column {
  Column(std::string_view column_name, T Row::* member) : name(column_name), field(member) {}

  std::string_view name;
  T Row::* field;
};

// The column that has the same name as this field of `Row`.
#define TK_COLUMN(field) ::tensorkeep::server::Column(#field, &Row::field)

template <typename Row, typename Visit>
void ForEachColumn(Visit visit) {
  std::apply([&](const auto&... columns) { (visit(columns), ...); }, Row::Columns());
}

// Returns the name of the field's column, or "" if it has none.
template <typename Row, typename T>
std::string_view ColumnNameOf(T Row::* field) {
  std::string_view name;
  ForEachColumn<Row>([&](const auto& column) {
    if constexpr (std::is_same_v<decltype(column.field), T Row::*>) {
      if (column.field == field) name = column.name;
    }
  });
  return name;
}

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

// The reverse of ToSql. Returns false if no value of type T would have given `value`.
template <typename T>
bool FromSql(SqlValue&& value, T& to) {
  if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
    const auto* integer = std::get_if<int64_t>(&value);
    if (integer != nullptr) to = static_cast<T>(*integer);
    return integer != nullptr && static_cast<int64_t>(to) == *integer;
  } else if constexpr (std::is_same_v<T, Hash>) {
    const auto* text = std::get_if<std::string>(&value);
    const std::optional<Hash> hash = text != nullptr ? Hash::FromHex(*text) : std::nullopt;
    to = hash.value_or(Hash());
    return hash.has_value();
  } else if constexpr (requires { to.has_value(); }) {
    to.reset();
    return std::holds_alternative<std::monostate>(value) || FromSql(std::move(value), to.emplace());
  } else {
    auto* text = std::get_if<std::string>(&value);
    if (text != nullptr) to = std::move(*text);
    return text != nullptr;
  }
}

// `Row` is a struct with Columns(), or a plain value for a result of one column. A value of the
// wrong type is DATA_LOSS.
template <typename Row>
StatusOr<std::vector<Row>> ReadRows(SqlResult result) {
  std::vector<Row> rows(result.rows.size());
  if (rows.empty()) return rows;
  const auto read_column = [&](std::string_view name, auto field_of) -> Status {
    const size_t position = std::ranges::find(result.columns, name) - result.columns.begin();
    if (position == result.columns.size())
      return Error(StatusCode::kInternal, "the catalog: a result lacks the column {}", name);
    for (size_t i = 0; i < rows.size(); ++i) {
      if (!FromSql(std::move(result.rows[i][position]), field_of(rows[i])))
        return Damaged("the catalog: the column {} holds a value of the wrong type", name);
    }
    return OkStatus();
  };
  Status status;
  if constexpr (requires { Row::Columns(); }) {
    ForEachColumn<Row>([&](const auto& column) {
      status.Update(read_column(column.name, [&](Row& row) -> auto& { return row.*column.field; }));
    });
  } else if (result.columns.size() == 1) {
    status = read_column(result.columns[0], [](Row& row) -> Row& { return row; });
  } else {
    status = Error(StatusCode::kInternal, "the catalog: a result has more than one column");
  }
  if (!status.ok()) return status;
  return rows;
}

}  // namespace tensorkeep::server
