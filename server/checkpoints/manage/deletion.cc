#include "server/checkpoints/manage/deletion.h"

#include <algorithm>

#include "server/catalog/tables/labels.h"
#include "server/catalog/tables/leases.h"
#include "server/catalog/tables/objects.h"
#include "server/catalog/tables/past.h"
#include "server/checkpoints/lifecycle/collector.h"
#include "server/checkpoints/lifecycle/removal.h"
#include "server/checkpoints/lifecycle/removal_report.h"
#include "server/checkpoints/lifecycle/rotation.h"
#include "server/checkpoints/state/lookups.h"

namespace tensorkeep::server {
namespace {

Status CheckDeleteRequest(const v1::DeleteRequest& request, const Name& name) {
  if (request.whole_run() && name.version != Name::Version::kNone)
    return Invalid("to delete all of {}, leave out the version", name.RunName());
  if (request.has_steps() && (request.whole_run() || name.version != Name::Version::kNone))
    return Invalid("a range of steps cannot go with a version, or with all of {}", name.RunName());
  if (request.only_deleted() && !request.purge())
    return Invalid("what is in the trash can only be purged");
  if (request.rotation() &&
      (name.version != Name::Version::kTag || request.purge() || request.dry_run()))
    return Invalid(
        "a rotation names its checkpoint by a tag, and is neither a purge nor a dry run");
  return CheckRequestKey(request.key());
}

StatusOr<std::vector<CheckpointRow>> RowsAtSteps(Transaction& tx, std::vector<CheckpointRow> rows,
                                                 const Name& run,
                                                 const v1::DeleteRequest& request) {
  std::erase_if(rows, [&](const CheckpointRow& row) {
    return row.step < request.steps().first() || row.step > request.steps().last();
  });
  if (rows.empty()) return NotFound("{} has no checkpoint in that range of steps", run.RunName());
  // A range takes checkpoints that its caller may not have in mind, and a purge cannot be undone.
  for (const CheckpointRow& row : rows) {
    if (request.purge() && !TagsOf(tx, row.id).empty())
      return Invalid("{} is tagged, so a range does not purge it; name it alone, or leave it out",
                     row.name());
  }
  return rows;
}

// The committed checkpoints that the request names and, if it purges, those in the trash.
StatusOr<std::vector<CheckpointRow>> FindRowsToDelete(Transaction& tx, const Name& name,
                                                      const v1::DeleteRequest& request) {
  std::vector<CheckpointRow> rows;
  if (!request.only_deleted()) {
    if (name.version == Name::Version::kNone) {
      rows = ListRun(tx, name, CheckpointState::kCommitted);
    } else if (std::optional<CheckpointRow> row = ResolveName(tx, name)) {
      rows.push_back(*std::move(row));
    }
  }
  // "latest" and "healthy" match the trash only if the request asks for the trash alone.
  const bool relative =
      name.version == Name::Version::kLatest || name.version == Name::Version::kHealthy;
  if (request.purge() && (request.only_deleted() || !relative))
    std::ranges::move(FindInTrash(tx, name), std::back_inserter(rows));

  if (request.has_steps()) return RowsAtSteps(tx, std::move(rows), name, request);
  if (rows.empty()) {
    return request.only_deleted() ? NotFound("the trash has nothing of {}", name.ToString())
                                  : RequireNamed(tx, name).status();
  }
  if (rows.size() == 1 || request.whole_run()) return rows;
  if (rows.back().state == CheckpointState::kTrashed) {
    return Invalid(
        "{} could mean any of {} checkpoints, counting the trash; name one by its id, such as {}, "
        "which is in the trash{}",
        name.ToString(), rows.size(), NameById(name.RunName(), rows.back().id),
        name.version == Name::Version::kNone ? ", or ask for all" : "");
  }
  return Invalid("{} has {} checkpoints; name one, such as {}, or ask for all", name.RunName(),
                 rows.size(), rows.front().name());
}

void Rotate(Store& store, Transaction& tx, CheckpointRow row, const std::string& tag,
            const std::string& key) {
  RetireTag(tx, row.id, tag);
  // The checkpoint may stay, and a retry must still find that this call has been made.
  row.request_key = key;
  UpdateCheckpoint(tx, row, &CheckpointRow::request_key);
  const bool is_latest = ResolveName(tx, RunOf(row)).value_or(CheckpointRow()).id == row.id;
  // Nothing newer has displaced the latest, so this is an ordinary deletion and goes to the trash.
  if (is_latest && TagsOf(tx, row.id).empty()) return Remove(store, tx, row, Cause::kDeleted, key);
  RemoveUnwanted(store, tx, row, Cause::kRotated, key);
}

Status RemoveNamed(Store& store, Transaction& tx, const Name& name,
                   const v1::DeleteRequest& request, const std::string& key) {
  TK_ASSIGN_OR_RETURN(std::vector<CheckpointRow> rows, FindRowsToDelete(tx, name, request));
  for (CheckpointRow& row : rows) {
    if (request.rotation()) {
      Rotate(store, tx, row, name.tag, key);
    } else if (row.state == CheckpointState::kTrashed) {
      row.request_key = key;
      Purge(store, tx, row, v1::Removal::FATE_PURGED);
      ForgetPast(tx, row.id);
    } else {
      Remove(store, tx, row, request.purge() ? Cause::kPurged : Cause::kDeleted, key);
    }
  }
  const bool is_run_purged = request.purge() && ListNewest(tx, name, 1).empty() &&
                             ListRun(tx, name, CheckpointState::kTrashed).empty();
  if (is_run_purged && !request.has_steps() && name.version == Name::Version::kNone)
    ForgetPastOfRun(tx, name);
  return OkStatus();
}

StatusOr<v1::Removals> PreviewDeletion(const Store& store, Transaction& tx, const Name& name,
                                       const v1::DeleteRequest& request) {
  TK_ASSIGN_OR_RETURN(const std::vector<CheckpointRow> rows, FindRowsToDelete(tx, name, request));
  v1::Removals removals;
  removals.set_trash_seconds(store.settings().trash_for.count());
  removals.set_count(rows.size());
  for (const CheckpointRow& row : rows) {
    *removals.add_checkpoints() =
        PreviewRemoval(store, tx, row, request.purge() ? Cause::kPurged : Cause::kDeleted);
  }
  return removals;
}

}  // namespace

Status Delete(Store& store, const v1::DeleteRequest& request, Reply<v1::DeleteResponse> reply) {
  TK_ASSIGN_OR_RETURN(const Name name, ParseName(request.name()));
  TK_RETURN_IF_ERROR(CheckDeleteRequest(request, name));
  const std::string key = RequestKeyFor(request.key());
  Pager pager(reply);
  v1::Removals removed;
  const auto decide = [&](Transaction& tx) -> Status {
    if (request.dry_run()) {
      TK_ASSIGN_OR_RETURN(removed, PreviewDeletion(store, tx, name, request));
    } else {
      // Skip a retried call. Otherwise a retry of "delete @latest" would delete the next
      // checkpoint.
      if (ListWithRequestKey(tx, name, key).empty())
        TK_RETURN_IF_ERROR(RemoveNamed(store, tx, name, request, key));
      TK_ASSIGN_OR_RETURN(removed, ConcludeRemovals(store, tx, name, key));
    }
    const std::vector<std::string> ids = IdsOf(removed);
    pager.page().set_being_read(
        std::ranges::any_of(ids, [&](const std::string& id) { return IsBeingRead(tx, id); }));
    pager.page().set_freed_bytes(BytesLeftBehindBy(tx, ids, /*trash_holds=*/request.purge()));
    return OkStatus();
  };
  TK_RETURN_IF_ERROR(request.dry_run() ? store.catalog().Read(decide)
                                       : store.journal().Write(decide));

  // A caller who deletes for good wants the space, so collect now. A trainer's rotation should not
  // wait for that.
  const auto is_gone = [](const v1::Removal& removal) {
    return removal.fate() != v1::Removal::FATE_IN_TRASH;
  };
  if (!request.dry_run() && !request.rotation() &&
      std::ranges::any_of(removed.checkpoints(), is_gone))
    TK_RETURN_IF_ERROR(Annotate(CollectFor(store, IdsOf(removed)),
                                "the name is gone, but its space is not yet free"));

  for (const v1::Removal& removal : removed.checkpoints()) {
    pager.page().add_names(removal.name());
    TK_RETURN_IF_ERROR(pager.Added(removal.name()));
  }
  TK_RETURN_IF_ERROR(AddRemovals(removed, pager));
  return pager.Send();
}

}  // namespace tensorkeep::server
