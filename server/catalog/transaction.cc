#include "server/catalog/transaction.h"

#include <absl/strings/str_join.h>

namespace tensorkeep::server {

std::string InsertInto(std::string_view table, std::span<const std::string> columns) {
  std::vector<std::string> parameters;
  for (size_t i = 1; i <= columns.size(); ++i) parameters.push_back(fmt::format("${}", i));
  return fmt::format("INSERT INTO {} ({}) VALUES ({})", table, absl::StrJoin(columns, ", "),
                     absl::StrJoin(parameters, ", "));
}

std::shared_ptr<std::optional<SqlResult>> Transaction::Queue(SqlStatement statement) {
  constexpr size_t kMostQueued = 512;
  if (is_committed_) status_.Update(absl::InternalError("the catalog: a statement after a commit"));
  if (results_.size() == kMostQueued) Flush();
  batch_.statements.push_back(std::move(statement));
  return results_.emplace_back(std::make_shared<std::optional<SqlResult>>());
}

void Transaction::Flush() {
  const SqlBatch batch = std::exchange(batch_, {});
  const auto results = std::exchange(results_, {});
  if (!status_.ok() || (!batch.begin && batch.statements.empty() && !batch.commit)) return;
  ++round_trips_;
  StatusOr<SqlAnswers> answers = connection_.Run(batch);
  status_ = answers.status();
  if (!answers.ok()) return;
  if (batch.begin) now_ms_ = answers->now_ms;
  is_committed_ = batch.commit;
  for (size_t i = 0; i < results.size(); ++i) *results[i] = std::move(answers->results[i]);
}

void Transaction::Commit() {
  batch_.commit = !is_committed_;
  Flush();
}

std::string Transaction::UpdateStatement(std::string_view table, std::string_view key,
                                         std::span<const std::string_view> columns) {
  std::vector<std::string> changes;
  for (const std::string_view column : columns)
    changes.push_back(fmt::format("{} = ${}", column, changes.size() + 2));
  return fmt::format("UPDATE {} SET {} WHERE {} = $1", table, absl::StrJoin(changes, ", "), key);
}

}  // namespace tensorkeep::server
