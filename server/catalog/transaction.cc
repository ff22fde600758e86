#include "server/catalog/transaction.h"

#include <absl/strings/str_join.h>

namespace tensorkeep::server {

std::string InsertInto(std::string_view table, std::span<const std::string> columns) {
  std::vector<std::string> parameters;
  for (size_t i = 1; i <= columns.size(); ++i) parameters.push_back(fmt::format("${}", i));
  return fmt::format("INSERT INTO {} ({}) VALUES ({})", table, absl::StrJoin(columns, ", "),
                     absl::StrJoin(parameters, ", "));
}

SqlResult Transaction::Execute(const std::string& sql, std::span<const SqlValue> parameters) {
  if (!status_.ok()) return {};
  StatusOr<SqlResult> result = connection_.Run(sql, parameters);
  status_ = result.status();
  return std::move(result).value_or(SqlResult());
}

std::string Transaction::UpdateStatement(std::string_view table, std::string_view key,
                                         std::span<const std::string_view> columns) {
  std::vector<std::string> changes;
  for (const std::string_view column : columns)
    changes.push_back(fmt::format("{} = ${}", column, changes.size() + 2));
  return fmt::format("UPDATE {} SET {} WHERE {} = $1", table, absl::StrJoin(changes, ", "), key);
}

}  // namespace tensorkeep::server
