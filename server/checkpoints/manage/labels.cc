#include "server/checkpoints/manage/labels.h"

#include <algorithm>

#include "server/catalog/tables/labels.h"
#include "server/checkpoints/lifecycle/health.h"
#include "server/checkpoints/lifecycle/removal_report.h"
#include "server/checkpoints/lifecycle/retention.h"
#include "server/checkpoints/state/describe.h"
#include "server/checkpoints/state/label_checks.h"
#include "server/checkpoints/state/lookups.h"

namespace tensorkeep::server {
namespace {

Status ChangeTags(Transaction& tx, const CheckpointRow& row, const v1::LabelRequest& request) {
  for (const std::string& tag : request.remove_tags()) RemoveTag(tx, row.id, tag);
  for (const std::string& tag : request.add_tags()) {
    TK_RETURN_IF_ERROR(CheckTag(tag));
    SetTag(tx, row, tag);
  }
  return CheckLabelCount("tags", TagsOf(tx, row.id).size());
}

// Whether the request changes or removes an existing label, or sets a mark, instead of only adding
// labels.
bool Revises(Transaction& tx, const CheckpointRow& row, const v1::LabelRequest& request) {
  const auto is_taken = [&](const std::string& tag) {
    return CheckTag(tag).ok() &&
           ResolveName(tx, {row.project, row.run, Name::Version::kTag, 0, tag});
  };
  const std::vector<MetricValue> earlier = MetricsOf(tx, row.id);
  const auto is_set = [&](const v1::Metric& metric) {
    return std::ranges::count(earlier, metric.name(), &MetricValue::name) > 0;
  };
  return request.has_marked_bad() || !request.remove_tags().empty() ||
         std::ranges::any_of(request.add_tags(), is_taken) ||
         std::ranges::any_of(request.metrics(), is_set);
}

// Applies retention after a metric gets its first value. That is normal progress, but the removal
// of a later step than `row` is not routine.
void ApplyNewMetrics(Store& store, Transaction& tx, const CheckpointRow& row,
                     const std::string& key) {
  const Policies policies = Policies::Of(tx, RunOf(row));
  if (policies.operators.value_or(Policy()).best == 0 && policies.jobs.value_or(Policy()).best == 0)
    return;
  std::vector<Verdict> verdicts = JudgeRun(store, tx, RunOf(row), policies);
  for (Verdict& verdict : verdicts) verdict.routine &= verdict.row.step <= row.step;
  EnforceVerdicts(store, tx, verdicts, RetentionTrigger::kProgress, key);
}

// Returns the ids of the checkpoints after `row` that have new Inf. Marking `row` good may change
// what they are compared with.
std::vector<std::string> ListLaterWithNewInf(Transaction& tx, const CheckpointRow& row) {
  std::vector<std::string> ids;
  for (const CheckpointRow& later : ListAfter(tx, RunOf(row), row.sequence)) {
    if (later.state == CheckpointState::kCommitted && later.has_new_inf()) ids.push_back(later.id);
  }
  return ids;
}

}  // namespace

StatusOr<v1::LabelResponse> Label(Store& store, const v1::LabelRequest& request) {
  TK_ASSIGN_OR_RETURN(const Name name, ParseName(request.name()));
  TK_RETURN_IF_ERROR(
      CheckLabelCount("tags", std::max(request.add_tags_size(), request.remove_tags_size())));
  const std::string key = RequestKeyFor("");
  v1::LabelResponse response;
  const auto conclude = [&](Transaction& tx) -> Status {
    TK_ASSIGN_OR_RETURN(const v1::Removals removed, ConcludeRemovals(store, tx, name, key));
    *response.mutable_removed() = TruncateRemovals(removed);
    return OkStatus();
  };

  std::vector<std::string> to_reassess;
  TK_RETURN_IF_ERROR(store.journal().Write([&](Transaction& tx) -> Status {
    TK_ASSIGN_OR_RETURN(CheckpointRow row, RequireNamed(tx, name));
    const bool revises = Revises(tx, row, request);
    TK_RETURN_IF_ERROR(ChangeTags(tx, row, request));
    TK_RETURN_IF_ERROR(SetMetrics(tx, row.id, request.metrics()));
    if (request.has_marked_bad()) {
      row.marked_bad = request.marked_bad();
      row.marked_good = !request.marked_bad();
      if (row.marked_good) to_reassess = ListLaterWithNewInf(tx, row);
      UpdateCheckpoint(tx, row, &CheckpointRow::marked_bad, &CheckpointRow::marked_good);
    }
    // Once a tag has kept it, its removal is due to that tag, and must be reversible.
    row.rotated &= request.add_tags().empty();
    UpdateCheckpoint(tx, row, &CheckpointRow::rotated);
    *response.mutable_checkpoint() = DescribeCheckpoint(tx, row);
    if (revises) {
      ApplyRetention(store, tx, name, RetentionTrigger::kOrder, key);
    } else if (!request.metrics().empty()) {
      ApplyNewMetrics(store, tx, row, key);
    }
    return conclude(tx);
  }));
  if (to_reassess.empty()) return response;
  TK_RETURN_IF_ERROR(AssessNewInf(store, to_reassess, key));
  TK_RETURN_IF_ERROR(store.journal().Write(conclude));
  return response;
}

}  // namespace tensorkeep::server
