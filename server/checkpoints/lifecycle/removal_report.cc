#include "server/checkpoints/lifecycle/removal_report.h"

#include <algorithm>
#include <utility>

#include "server/catalog/tables/labels.h"
#include "server/checkpoints/lifecycle/trash.h"

namespace tensorkeep::server {
namespace {

v1::Removal DescribeRemoval(Transaction& tx, const CheckpointRow& row) {
  v1::Removal removal;
  removal.set_name(row.name());
  removal.set_id(row.id);
  removal.set_reason(row.end_reason);
  removal.set_fate(row.fate);
  const auto holder = ResolveName(tx, {row.project, row.run, Name::Version::kStep, row.step});
  removal.set_name_taken(holder && !holder->superseded);
  for (const std::string& tag : FormerTagsOf(tx, row.id)) {
    removal.add_tags(tag);
    if (ResolveName(tx, {row.project, row.run, Name::Version::kTag, 0, tag}))
      removal.set_name_taken(true);
  }
  return removal;
}

}  // namespace

std::string RequestKeyFor(const std::string& clients_key) {
  return clients_key.empty() ? RandomHash().Hex() : clients_key;
}

std::vector<CheckpointRow> ListRemoved(Transaction& tx, const Name& scope,
                                       const std::string& request_key) {
  std::vector<CheckpointRow> rows = ListWithRequestKey(tx, scope, request_key);
  std::erase_if(rows,
                [](const CheckpointRow& row) { return row.state == CheckpointState::kCommitted; });
  return rows;
}

StatusOr<v1::Removals> ConcludeRemovals(Store& store, Transaction& tx, const Name& scope,
                                        const std::string& request_key) {
  if (!ListRemoved(tx, scope, request_key).empty())
    TK_RETURN_IF_ERROR(TrimTrashIfDiskFull(store, tx));
  return DescribeRemovals(store, tx, scope, request_key);
}

v1::Removals DescribeRemovals(const Store& store, Transaction& tx, const Name& scope,
                              const std::string& request_key) {
  v1::Removals removals;
  removals.set_trash_seconds(store.settings().trash_for.count());
  for (const CheckpointRow& row : ListRemoved(tx, scope, request_key)) {
    *removals.add_checkpoints() = DescribeRemoval(tx, row);
  }
  removals.set_count(removals.checkpoints_size());
  const auto trashed =
      std::ranges::count(removals.checkpoints(), v1::Removal::FATE_IN_TRASH, &v1::Removal::fate);
  removals.set_is_whole_trash(
      trashed > 1 && std::cmp_equal(trashed, ListRun(tx, scope, CheckpointState::kTrashed).size()));
  return removals;
}

std::vector<std::string> IdsOf(const v1::Removals& removals) {
  std::vector<std::string> ids;
  for (const v1::Removal& removal : removals.checkpoints()) ids.push_back(removal.id());
  return ids;
}

v1::Removals TruncateRemovals(const v1::Removals& all) {
  v1::Removals first;
  first.set_count(all.count());
  first.set_is_whole_trash(all.is_whole_trash());
  first.set_trash_seconds(all.trash_seconds());
  uint64_t bytes = 0;
  for (const v1::Removal& removal : all.checkpoints()) {
    bytes += removal.ByteSizeLong();
    if (bytes > kMiB) break;
    *first.add_checkpoints() = removal;
  }
  return first;
}

}  // namespace tensorkeep::server
