#include "server/checkpoints/manage/undeletion.h"

#include <algorithm>

#include "server/catalog/tables/history.h"
#include "server/catalog/tables/labels.h"
#include "server/checkpoints/lifecycle/removal.h"
#include "server/checkpoints/lifecycle/removal_report.h"
#include "server/checkpoints/lifecycle/retention.h"
#include "server/checkpoints/lifecycle/trash_clock.h"
#include "server/checkpoints/state/describe.h"
#include "server/checkpoints/state/lookups.h"

namespace tensorkeep::server {
namespace {

// Returns the checkpoints to undelete. The one that began last comes first, so that it gets any
// contested step or tag.
StatusOr<std::vector<CheckpointRow>> FindRowsToUndelete(Transaction& tx, const Name& name,
                                                        bool whole_run) {
  std::vector<CheckpointRow> rows = FindInTrash(tx, name);
  if (rows.empty()) {
    const bool exists = name.version != Name::Version::kNone && ResolveName(tx, name);
    return NotFound("the trash has nothing of {}{}", name.ToString(),
                    exists
                        ? ", which is not deleted"
                        : "; routine turnover skips it, and it keeps the rest for a limited time");
  }
  if (name.version != Name::Version::kNone) return std::vector{rows.back()};
  if (rows.size() > 1 && !whole_run) {
    return Invalid("the trash has {} checkpoints of {}; name one, such as {}, or ask for all",
                   rows.size(), name.RunName(), rows.back().name());
  }
  std::ranges::sort(rows, std::greater(), &CheckpointRow::sequence);
  return rows;
}

// Undeletes the checkpoint, and returns its former tags that other checkpoints keep.
std::vector<std::string> UndeleteOne(Store& store, Transaction& tx, CheckpointRow row,
                                     bool overwrite, const std::string& key) {
  const auto holder = ResolveName(tx, {row.project, row.run, Name::Version::kStep, row.step});
  const bool step_is_taken = holder && !holder->superseded;
  if (step_is_taken) row.superseded = !overwrite;
  if (step_is_taken && overwrite) {
    Remove(store, tx, *holder, Cause::kOverwritten, key);
    // Move the head, so that a job that continued from the holder gets a conflict instead of mixing
    // two histories.
    PutHead(
        tx, RunOf(row),
        {.head = RandomHash().Hex(),
         .is_rollback = true,
         .description = fmt::format("someone undeleted {} in place of a later save", row.name())});
  }

  row.state = CheckpointState::kCommitted;
  row.undeleted = true;
  row.moved_us = AdvanceTrashClock(store, tx);
  row.ended_ms = 0;
  row.end_reason.clear();
  row.request_key = key;
  UpdateCheckpoint(tx, row, &CheckpointRow::state, &CheckpointRow::superseded,
                   &CheckpointRow::undeleted, &CheckpointRow::moved_us, &CheckpointRow::ended_ms,
                   &CheckpointRow::end_reason, &CheckpointRow::request_key);
  store.Audit(tx, fmt::format("undeleted {}; its id is {}", row.name(), row.id));

  std::vector<std::string> left;
  for (const std::string& tag : FormerTagsOf(tx, row.id)) {
    if (overwrite || !ResolveName(tx, {row.project, row.run, Name::Version::kTag, 0, tag})) {
      SetTag(tx, row, tag);
    } else {
      left.push_back(tag);
    }
  }
  ForgetFormerTags(tx, row.id);
  return left;
}

}  // namespace

Status Undelete(Store& store, const v1::UndeleteRequest& request,
                Reply<v1::UndeleteResponse> reply) {
  TK_ASSIGN_OR_RETURN(const Name name, ParseName(request.name()));
  TK_RETURN_IF_ERROR(CheckRequestKey(request.key()));
  if (request.whole_run() && name.version != Name::Version::kNone)
    return Invalid("to undelete all of {}, leave out the version", name.RunName());
  if (request.whole_run() && request.overwrite())
    return Invalid("only one checkpoint at a time can overwrite another");
  const std::string key = RequestKeyFor(request.key());

  v1::UndeleteResponse all;
  TK_RETURN_IF_ERROR(store.journal().Write([&](Transaction& tx) -> Status {
    const bool is_retry = !ListWithRequestKey(tx, name, key).empty();
    if (!is_retry) {
      TK_ASSIGN_OR_RETURN(const auto wanted, FindRowsToUndelete(tx, name, request.whole_run()));
      for (const CheckpointRow& row : wanted) {
        for (const std::string& tag : UndeleteOne(store, tx, row, request.overwrite(), key))
          all.add_tags_left(tag);
      }
    }
    const std::vector<Verdict> verdicts = JudgeRun(store, tx, name, Policies::Of(tx, name));
    if (!is_retry) EnforceVerdicts(store, tx, verdicts, RetentionTrigger::kOrder, key);
    all.set_unkept_count(std::ranges::count_if(verdicts, [&](const Verdict& verdict) {
      return verdict.row.request_key == key && verdict.protection == Protection::kRecentlyUndeleted;
    }));
    for (const CheckpointRow& row : ListWithRequestKey(tx, name, key)) {
      if (row.state == CheckpointState::kCommitted)
        *all.add_checkpoints() = DescribeCheckpoint(tx, row);
    }
    TK_ASSIGN_OR_RETURN(*all.mutable_removed(), ConcludeRemovals(store, tx, name, key));
    return OkStatus();
  }));

  Pager pager(reply);
  pager.page().set_unkept_count(all.unkept_count());
  for (const v1::CheckpointInfo& info : all.checkpoints())
    TK_RETURN_IF_ERROR(pager.Added(*pager.page().add_checkpoints() = info));
  for (const std::string& tag : all.tags_left())
    TK_RETURN_IF_ERROR(pager.Added(*pager.page().add_tags_left() = tag));
  TK_RETURN_IF_ERROR(AddRemovals(all.removed(), pager));
  return pager.Send();
}

}  // namespace tensorkeep::server
