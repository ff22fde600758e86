#include "server/checkpoints/save/publish.h"

#include "server/catalog/history_tables.h"
#include "server/catalog/label_tables.h"
#include "server/catalog/project_tables.h"
#include "server/checkpoints/lifecycle/removal.h"
#include "server/checkpoints/lifecycle/retention.h"
#include "server/checkpoints/save/place.h"
#include "server/checkpoints/state/label_checks.h"

namespace tensorkeep::server {
namespace {

// Returns whether that changes the policy.
StatusOr<bool> AdoptJobPolicy(Transaction& tx, const Name& run, const v1::Job& terms) {
  if (!terms.has_policy()) return false;
  TK_ASSIGN_OR_RETURN(const Policy policy, ParsePolicy(terms.policy()));
  if (FindPolicy(tx, PolicyOwner::kJob, run) == policy) return false;
  PutPolicy(tx, PolicyOwner::kJob, run, policy);
  return true;
}

// Notes that `holder` has lost a name to `row`. Whenever it goes, that is not routine turnover.
void NoteOverwritten(Transaction& tx, const CheckpointRow& row, CheckpointRow& holder,
                     const std::string& name) {
  holder.saved_under.clear();
  if (!row.job.empty() && holder.job == row.job) holder.overwritten_as = name;
  UpdateCheckpoint(tx, holder);
}

void MoveTag(Transaction& tx, const std::string& tag, const CheckpointRow& from,
             const CheckpointRow& to) {
  RetireTag(tx, from.id, tag);
  SetTag(tx, to, tag);
}

void TakeNames(Transaction& tx, const CheckpointRow& row, Holders& holders) {
  if (holders.of_step) {
    holders.of_step->superseded = true;
    NoteOverwritten(tx, row, *holders.of_step, std::to_string(row.step));
    // Without `overwrite`, a tag stays with its bytes.
    for (const std::string& tag : TagsOf(tx, holders.of_step->id)) {
      if (row.overwrite) MoveTag(tx, tag, *holders.of_step, row);
    }
  }
  if (holders.of_tag) {
    NoteOverwritten(tx, row, *holders.of_tag, row.tag);
    MoveTag(tx, row.tag, *holders.of_tag, row);
  } else if (!row.tag.empty()) {
    SetTag(tx, row, row.tag);
  }
}

void RemoveUnlessProtected(Store& store, Transaction& tx, const CheckpointRow& replaced,
                           Cause cause, const std::string& request_key) {
  // Readers read on after a removal. An overwrite is an order, so of the protections it heeds only
  // those that come first: of what a job could resume from, and of tags.
  const Protection weakest =
      cause == Cause::kOverwritten ? Protection::kTagged : Protection::kRecentlyUndeleted;
  if (ProtectionOf(store, tx, replaced) > weakest) Remove(store, tx, replaced, cause, request_key);
}

void RemoveReplaced(Store& store, Transaction& tx, const CheckpointRow& row, const Holders& holders,
                    const v1::Job& terms) {
  for (const CheckpointRow& other : ListAtStep(tx, RunOf(row), row.step)) {
    if (other.id == row.id) continue;
    const bool was_holder = holders.of_step && holders.of_step->id == other.id;
    RemoveUnlessProtected(store, tx, other, was_holder ? Cause::kOverwritten : Cause::kStepReused,
                          row.id);
  }
  if (terms.replace_tag_holder() && holders.of_tag && holders.of_tag->step != row.step)
    RemoveUnlessProtected(store, tx, *holders.of_tag, Cause::kOverwritten, row.id);
}

}  // namespace

StatusOr<uint64_t> Publish(Store& store, Transaction& tx, CheckpointRow row) {
  const Name run = RunOf(row);
  const v1::Job terms = JobTermsOf(tx, row.id);
  TK_RETURN_IF_ERROR(CheckNoConflict(tx, row, terms));
  const uint64_t superseded_count = TakeBranch(tx, row, terms);
  TK_ASSIGN_OR_RETURN(Holders holders, ClaimNames(tx, row, terms));
  if (holders.of_step && holders.of_tag && holders.of_step->id == holders.of_tag->id)
    holders.of_tag.reset();
  TK_ASSIGN_OR_RETURN(const bool new_policy, AdoptJobPolicy(tx, run, terms));

  row.state = CheckpointState::kCommitted;
  row.saved_under = Policies::Of(tx, run).Fingerprint();
  UpdateCheckpoint(tx, row);
  RemoveJobTerms(tx, row.id);
  PutHead(tx, run,
          {.head = row.id,
           .job = row.job,
           .description =
               fmt::format("{} committed {}", DescribeWriter(row.user, row.host), row.name())});
  NoteUsage(tx, row.project);

  TakeNames(tx, row, holders);
  RemoveReplaced(store, tx, row, holders, terms);
  ApplyRetention(store, tx, run,
                 new_policy || superseded_count > 0 ? Occasion::kOrder : Occasion::kProgress,
                 row.id);
  return superseded_count;
}

}  // namespace tensorkeep::server
