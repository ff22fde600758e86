#include "server/checkpoints/manage/listing.h"

#include "server/catalog/label_tables.h"
#include "server/checkpoints/state/lookups.h"

namespace tensorkeep::server {
namespace {

StatusOr<std::vector<Name>> MatchingRuns(Store& store, std::string_view prefix) {
  if (prefix.find('@') != std::string_view::npos) {
    if (prefix.ends_with('@')) prefix.remove_suffix(1);
    TK_ASSIGN_OR_RETURN(const Name name, ParseName(prefix));
    return std::vector{name};
  }
  TK_ASSIGN_OR_RETURN(std::vector<Name> runs, store.catalog.Read(ListRuns));
  std::erase_if(runs, [&](const Name& run) {
    return !run.RunName().starts_with(prefix) &&
           !(run.project == kDefaultProject && run.run.starts_with(prefix));
  });
  return runs;
}

StatusOr<std::vector<v1::CheckpointInfo>> DescribeMatching(Transaction& tx, const Name& name) {
  if (name.version != Name::Version::kNone) {
    TK_ASSIGN_OR_RETURN(const CheckpointRow row, RequireNamed(tx, name));
    return std::vector{DescribeCheckpoint(tx, row)};
  }
  std::vector<v1::CheckpointInfo> infos;
  for (const CheckpointRow& row : ListRun(tx, name, CheckpointState::kCommitted))
    infos.push_back(DescribeCheckpoint(tx, row));
  return infos;
}

}  // namespace

v1::CheckpointInfo DescribeCheckpoint(Transaction& tx, const CheckpointRow& row) {
  v1::CheckpointInfo info;
  info.set_id(row.id);
  info.set_name(row.name());
  info.set_digest(row.digest.Hex());
  info.set_logical_bytes(row.logical_bytes);
  info.set_stored_bytes(row.stored_bytes);
  info.set_blob_count(row.blob_count);
  info.set_committed_unix_ms(row.committed_ms.value_or(0));
  info.set_nan_count(row.nan_count);
  info.set_inf_count(row.inf_count);
  info.set_healthy(row.healthy());
  info.set_damaged(row.damaged());
  info.set_damage(row.damage);
  if (row.checked_ms > row.committed_ms) info.set_verified_unix_ms(row.checked_ms);
  info.set_marked_bad(row.marked_bad);
  info.set_superseded(row.superseded);
  info.set_lossy(row.lossy);
  for (const std::string& tag : TagsOf(tx, row.id)) info.add_tags(tag);
  for (const MetricValue& value : MetricsOf(tx, row.id)) {
    v1::Metric& metric = *info.add_metrics();
    metric.set_name(value.name);
    metric.set_value(value.value);
  }
  const std::optional<CheckpointRow> previous = FindPrevious(tx, row);
  if (previous && row.has_tensors && previous->digest == row.digest)
    info.set_identical_to(previous->name());
  return info;
}

Status List(Store& store, const v1::ListRequest& request, Reply<v1::ListResponse> reply) {
  TK_ASSIGN_OR_RETURN(const std::vector<Name> runs, MatchingRuns(store, request.prefix()));
  Pager pager(reply);
  // One transaction for each run, and none while waiting for the caller.
  for (const Name& run : runs) {
    TK_ASSIGN_OR_RETURN(const auto infos, store.catalog.Read([&](Transaction& tx) {
      return DescribeMatching(tx, run);
    }));
    for (const v1::CheckpointInfo& info : infos) {
      *pager.page().add_checkpoints() = info;
      TK_RETURN_IF_ERROR(pager.Added(info));
    }
  }
  return pager.Send();
}

}  // namespace tensorkeep::server
