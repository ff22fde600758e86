#include "server/checkpoints/manage/listing.h"

#include <algorithm>

#include "server/checkpoints/lifecycle/trash_clock.h"
#include "server/checkpoints/state/describe.h"
#include "server/checkpoints/state/lookups.h"

namespace tensorkeep::server {
namespace {

StatusOr<std::vector<Name>> MatchingRuns(Store& store, std::string_view prefix,
                                         CheckpointState state) {
  if (prefix.find('@') != std::string_view::npos) {
    if (prefix.ends_with('@')) prefix.remove_suffix(1);
    TK_ASSIGN_OR_RETURN(const Name name, ParseName(prefix));
    return std::vector{name};
  }
  TK_ASSIGN_OR_RETURN(std::vector<Name> runs,
                      store.catalog().Read([&](Transaction& tx) { return ListRuns(tx, state); }));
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

std::vector<v1::CheckpointInfo> DescribeTrash(const Store& store, Transaction& tx,
                                              const Name& name) {
  std::vector<CheckpointRow> rows = FindInTrash(tx, name);
  std::ranges::sort(rows, {}, &CheckpointRow::sequence);
  std::vector<v1::CheckpointInfo> infos;
  infos.reserve(rows.size());
  for (const CheckpointRow& row : rows) infos.push_back(DescribeTrashed(store, tx, row));
  return infos;
}

}  // namespace

v1::CheckpointInfo DescribeTrashed(const Store& store, Transaction& tx, const CheckpointRow& row) {
  v1::CheckpointInfo info = DescribeCheckpoint(tx, row);
  v1::CheckpointInfo::InTrash& trash = *info.mutable_in_trash();
  trash.set_removed_unix_ms(row.ended_ms);
  trash.set_reason(row.end_reason);
  trash.set_seconds_left(std::max<int64_t>(row.moved_us.value_or(0) - TrashCutoff(store, tx), 0) /
                         1'000'000);
  return info;
}

Status List(Store& store, const v1::ListRequest& request, Reply<v1::ListResponse> reply) {
  TK_ASSIGN_OR_RETURN(
      const std::vector<Name> runs,
      MatchingRuns(store, request.prefix(),
                   request.deleted() ? CheckpointState::kTrashed : CheckpointState::kCommitted));
  Pager pager(reply);
  // Use one transaction for each run, so that none is open while waiting for the caller.
  for (const Name& run : runs) {
    TK_ASSIGN_OR_RETURN(const auto infos, store.catalog().Read([&](Transaction& tx) {
      return request.deleted() ? DescribeTrash(store, tx, run) : DescribeMatching(tx, run);
    }));
    for (const v1::CheckpointInfo& info : infos) {
      *pager.page().add_checkpoints() = info;
      TK_RETURN_IF_ERROR(pager.Added(info));
    }
  }
  return pager.Send();
}

}  // namespace tensorkeep::server
