#include "server/checkpoints/manage/labels.h"

#include <algorithm>

#include "core/limits.h"
#include "server/catalog/label_tables.h"
#include "server/checkpoints/lifecycle/upkeep.h"
#include "server/checkpoints/manage/listing.h"
#include "server/checkpoints/state/lookups.h"

namespace tensorkeep::server {
namespace {

Status CheckLabelCount(std::string_view what, uint64_t count) {
  return count <= kMaxLabels ? OkStatus()
                             : Invalid("a checkpoint can have at most {} {}", kMaxLabels, what);
}

Status ChangeTags(Transaction& tx, const CheckpointRow& row, const v1::LabelRequest& request) {
  TK_RETURN_IF_ERROR(
      CheckLabelCount("tags", std::max(request.add_tags_size(), request.remove_tags_size())));
  for (const std::string& tag : request.remove_tags()) RemoveTag(tx, row.id, tag);
  for (const std::string& tag : request.add_tags()) {
    TK_RETURN_IF_ERROR(CheckTag(tag));
    SetTag(tx, row, tag);
  }
  return CheckLabelCount("tags", TagsOf(tx, row.id).size());
}

}  // namespace

Status SetMetrics(Transaction& tx, const std::string& checkpoint,
                  const google::protobuf::RepeatedPtrField<v1::Metric>& metrics) {
  TK_RETURN_IF_ERROR(CheckLabelCount("metrics", metrics.size()));
  for (const v1::Metric& metric : metrics) {
    TK_RETURN_IF_ERROR(CheckLabel("metric name", metric.name()));
    SetMetric(tx, checkpoint, {metric.name(), metric.value()});
  }
  return CheckLabelCount("metrics", MetricsOf(tx, checkpoint).size());
}

StatusOr<v1::LabelResponse> Label(Store& store, const v1::LabelRequest& request) {
  TK_ASSIGN_OR_RETURN(const Name name, ParseName(request.name()));
  v1::LabelResponse response;
  TK_RETURN_IF_ERROR(store.catalog.Write([&](Transaction& tx) -> Status {
    TK_ASSIGN_OR_RETURN(CheckpointRow row, RequireNamed(tx, name));
    TK_RETURN_IF_ERROR(ChangeTags(tx, row, request));
    TK_RETURN_IF_ERROR(SetMetrics(tx, row.id, request.metrics()));
    if (request.has_marked_bad()) row.marked_bad = request.marked_bad();
    UpdateCheckpoint(tx, row);
    *response.mutable_checkpoint() = DescribeCheckpoint(tx, row);
    return OkStatus();
  }));
  TidyRun(store, name);
  return response;
}

StatusOr<v1::RollbackResponse> Rollback(Store& store, const v1::RollbackRequest& request) {
  TK_ASSIGN_OR_RETURN(const Name name, ParseName(request.name()));
  if (name.version == Name::Version::kNone) {
    return Invalid("name the checkpoint to go back to, such as {}@healthy", name.RunName());
  }
  v1::RollbackResponse response;
  TK_RETURN_IF_ERROR(store.catalog.Write([&](Transaction& tx) -> Status {
    TK_ASSIGN_OR_RETURN(const CheckpointRow target, RequireNamed(tx, name));
    if (target.superseded) {
      return Error(StatusCode::kFailedPrecondition,
                   "an earlier rollback superseded {}; copy it to {} to make it the latest again",
                   target.name(), name.RunName());
    }
    for (CheckpointRow later : ListRun(tx, name, CheckpointState::kCommitted)) {
      if (later.sequence <= target.sequence || std::exchange(later.superseded, true)) continue;
      UpdateCheckpoint(tx, later);
      response.set_superseded_count(response.superseded_count() + 1);
    }
    for (const CheckpointRow& upload : ListRun(tx, name, CheckpointState::kUploading)) {
      if (upload.sequence < target.sequence) continue;
      EndCheckpoint(tx, upload, "aborted by a rollback to " + target.name());
      response.set_aborted_count(response.aborted_count() + 1);
    }
    *response.mutable_checkpoint() = DescribeCheckpoint(tx, target);
    return OkStatus();
  }));
  TidyRun(store, name);
  return response;
}

}  // namespace tensorkeep::server
