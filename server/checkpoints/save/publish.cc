#include "server/checkpoints/save/publish.h"

#include <algorithm>
#include <set>
#include <utility>

#include "server/catalog/tables/history.h"
#include "server/catalog/tables/labels.h"
#include "server/catalog/tables/projects.h"
#include "server/checkpoints/lifecycle/removal.h"
#include "server/checkpoints/lifecycle/retention.h"
#include "server/checkpoints/lifecycle/rotation.h"
#include "server/checkpoints/save/place.h"
#include "server/checkpoints/state/label_checks.h"

namespace tensorkeep::server {
namespace {

// Stores the job's policy, if the terms have one. Returns whether the policy changed.
StatusOr<bool> AdoptJobPolicy(Transaction& tx, const Name& run, const v1::Job& terms) {
  if (!terms.has_policy()) return false;
  TK_ASSIGN_OR_RETURN(const Policy policy, ParsePolicy(terms.policy()));
  if (FindPolicy(tx, PolicyOwner::kJob, run) == policy) return false;
  PutPolicy(tx, PolicyOwner::kJob, run, policy);
  return true;
}

// A job's checkpoints are routine turnover only for that job, or for one that restored from it. Any
// other writer that pushes them out, such as an evaluator or a new job, may have used the wrong run
// name.
void NoteChangeOfWriter(Transaction& tx, const CheckpointRow& row, const v1::Job& terms) {
  const std::optional<HeadRow> head = FindHead(tx, RunOf(row));
  if (head && head->job != row.job && terms.branch_from().empty())
    ExemptOtherJobsFromTurnover(tx, RunOf(row), row.job);
}

// Moves a step and tags to a new checkpoint from those that have them, and removes the checkpoints
// that it replaces.
class NameTakeover {
 public:
  NameTakeover(Store& store, Transaction& tx, const CheckpointRow& row)
      : store_(store), tx_(tx), row_(row) {}

  void TakeStep(std::optional<CheckpointRow> holder) {
    if (holder) {
      holder->superseded = true;
      UpdateCheckpoint(tx_, *holder, &CheckpointRow::superseded);
      // Without `overwrite`, a tag stays with its bytes.
      for (const std::string& tag : TagsOf(tx_, holder->id)) {
        if (row_.overwrite) TakeTagFrom(*holder, tag);
      }
    }
    for (CheckpointRow other : ListAtStep(tx_, RunOf(row_), row_.step)) {
      if (other.id == row_.id) continue;
      // Readers do not prevent a removal, since they can finish afterwards. An overwrite is
      // explicit, so it respects only the strongest protections: those of resume points and of
      // tags.
      const bool overwritten = holder && holder->id == other.id;
      const Protection weakest = overwritten ? Protection::kTagged : Protection::kRecentlyUndeleted;
      if (ProtectionOf(store_, tx_, other) <= weakest) continue;
      if (overwritten) NoteOverwritten(other, std::to_string(row_.step));
      Remove(store_, tx_, other, overwritten ? Cause::kOverwritten : Cause::kStepReused, row_.id);
    }
  }

  void TakeTag(bool replaces_holder) {
    if (row_.tag.empty()) return;
    std::optional<CheckpointRow> holder =
        ResolveName(tx_, {row_.project, row_.run, Name::Version::kTag, 0, row_.tag});
    if (!holder || holder->id == row_.id) return SetTag(tx_, row_, row_.tag);
    TakeTagFrom(*holder, row_.tag);
    if (replaces_holder) {
      NoteOverwritten(*holder, row_.tag);
      RemoveUnwanted(store_, tx_, *holder, Cause::kOverwritten, row_.id);
    } else if (WasBeyondKeepLast(*holder)) {
      // Only the tag was keeping the holder, so its removal is due to the overwrite and not to a
      // later step.
      NoteOverwritten(*holder, row_.tag);
      holder->saved_under.clear();
      UpdateCheckpoint(tx_, *holder, &CheckpointRow::overwritten_as, &CheckpointRow::saved_under);
    }
  }

  // Forgets the former tags of the checkpoints that survived the commit, so that a later undeletion
  // does not restore them.
  void SettleTags() const {
    for (const std::string& id : losers_) {
      if (FindCheckpoint(tx_, id).value_or(CheckpointRow()).state == CheckpointState::kCommitted)
        ForgetFormerTags(tx_, id);
    }
  }

 private:
  void TakeTagFrom(const CheckpointRow& holder, const std::string& tag) {
    RetireTag(tx_, holder.id, tag);
    SetTag(tx_, row_, tag);
    losers_.insert(holder.id);
  }

  void NoteOverwritten(CheckpointRow& holder, const std::string& name) const {
    if (!row_.job.empty() && holder.job == row_.job) holder.overwritten_as = name;
  }

  // Whether the holder was already older than the `last` checkpoints that the run's policies keep,
  // before this commit.
  bool WasBeyondKeepLast(const CheckpointRow& holder) const {
    const Policies policies = Policies::Of(tx_, RunOf(row_));
    const uint64_t last = std::max({policies.operators.value_or(Policy()).last,
                                    policies.jobs.value_or(Policy()).last, uint64_t{1}});
    const auto is_in_line = [](const CheckpointRow& later) {
      return later.state == CheckpointState::kCommitted && !later.superseded;
    };
    return std::cmp_greater(
        std::ranges::count_if(ListAfter(tx_, RunOf(row_), holder.sequence), is_in_line), last);
  }

  Store& store_;
  Transaction& tx_;
  const CheckpointRow& row_;
  std::set<std::string> losers_;
};

}  // namespace

Status Publish(Store& store, Transaction& tx, CheckpointRow row, v1::CommitResponse& response) {
  const Name run = RunOf(row);
  const v1::Job terms = JobTermsOf(tx, row.id);
  TK_RETURN_IF_ERROR(CheckNoConflict(tx, row, terms));
  const std::optional<CheckpointRow> latest = ResolveName(tx, run);
  response.set_superseded_count(TakeBranch(tx, row, terms));
  const bool branched = response.superseded_count() > 0;
  if (branched && latest) response.set_former_latest_id(latest->id);
  TK_ASSIGN_OR_RETURN(const std::optional<CheckpointRow> replaced, CheckPlace(tx, row, terms));
  TK_ASSIGN_OR_RETURN(const bool new_policy, AdoptJobPolicy(tx, run, terms));
  NoteChangeOfWriter(tx, row, terms);

  row.state = CheckpointState::kCommitted;
  row.saved_under = Policies::Of(tx, run).Fingerprint();
  const CheckpointRow previous = FindLastPublished(tx, run).value_or(CheckpointRow());
  row.position = std::max<uint64_t>(previous.position + 1, tx.now_ms());
  row.commit_number = previous.commit_number + 1;
  UpdateCheckpoint(tx, row, &CheckpointRow::state, &CheckpointRow::saved_under,
                   &CheckpointRow::position, &CheckpointRow::commit_number);
  RemoveJobTerms(tx, row.id);
  PutHead(tx, run,
          {.head = row.id,
           .job = row.job,
           .description =
               fmt::format("{} committed {}", DescribeWriter(row.user, row.host), row.name())});
  NoteUsage(tx, row.project);

  NameTakeover takeover(store, tx, row);
  takeover.TakeStep(replaced);
  takeover.TakeTag(terms.replace_tag_holder());
  SweepUnwanted(store, tx, run, row.id);
  ApplyRetention(store, tx, run,
                 new_policy || branched ? RetentionTrigger::kOrder : RetentionTrigger::kProgress,
                 row.id);
  takeover.SettleTags();
  return OkStatus();
}

}  // namespace tensorkeep::server
