#include "server/checkpoints/manage/deletion.h"

#include "server/catalog/lease_table.h"
#include "server/catalog/object_tables.h"
#include "server/checkpoints/lifecycle/collector.h"
#include "server/checkpoints/state/lookups.h"

namespace tensorkeep::server {
namespace {

StatusOr<std::vector<CheckpointRow>> FindDoomed(Transaction& tx, const Name& name, bool whole_run) {
  if (name.version != Name::Version::kNone) {
    if (whole_run) return Invalid("to delete all of {}, leave out the version", name.RunName());
    TK_ASSIGN_OR_RETURN(const CheckpointRow row, RequireNamed(tx, name));
    return std::vector{row};
  }
  std::vector<CheckpointRow> rows = ListRun(tx, name, CheckpointState::kCommitted);
  if (rows.empty()) return RequireNamed(tx, name).status();
  if (rows.size() > 1 && !whole_run) {
    return Invalid("{} has {} checkpoints; name one, such as {}, or ask for all", name.RunName(),
                   rows.size(), rows.front().name());
  }
  return rows;
}

}  // namespace

Status Delete(Store& store, const v1::DeleteRequest& request, Reply<v1::DeleteResponse> reply) {
  TK_ASSIGN_OR_RETURN(const Name name, ParseName(request.name()));
  TK_RETURN_IF_ERROR(CheckRequestKey(request.key()));
  Pager pager(reply);
  std::vector<CheckpointRow> doomed;
  TK_RETURN_IF_ERROR(store.catalog.Write([&](Transaction& tx) -> Status {
    // Otherwise a repeat of "delete @latest" would take the next one.
    if (!request.key().empty()) doomed = ListDeletedWithKey(tx, name, request.key());
    if (!doomed.empty()) return OkStatus();

    if (request.dry_run()) tx.DiscardChanges();
    TK_ASSIGN_OR_RETURN(doomed, FindDoomed(tx, name, request.whole_run()));
    std::vector<std::string> ids;
    for (const CheckpointRow& row : doomed) {
      ids.push_back(row.id);
      if (IsBeingRead(tx, row.id)) pager.page().set_being_read(true);
    }
    pager.page().set_freed_bytes(BytesHeldOnlyBy(tx, ids));
    for (CheckpointRow& row : doomed) {
      row.delete_key = request.key();
      EndCheckpoint(tx, row, "deleted");
    }
    return OkStatus();
  }));
  TK_RETURN_IF_ERROR(Annotate(Collect(store), "the name is gone, but its space is not yet free"));

  for (const CheckpointRow& row : doomed) {
    pager.page().add_names(row.name());
    TK_RETURN_IF_ERROR(pager.Added(row.name()));
  }
  return pager.Send();
}

}  // namespace tensorkeep::server
