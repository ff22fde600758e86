#include "server/journal/journal.h"

#include <algorithm>
#include <chrono>

#include "server/journal/compaction.h"
#include "server/journal/entries.h"

namespace tensorkeep::server {
namespace {

constexpr const char* kLostChangePayload = "tensorkeep/lost-change";

bool IsLostChange(const Status& status) {
  return status.GetPayload(kLostChangePayload).has_value();
}

Status CheckNotLost(Transaction& tx, const Revision& revision) {
  if (revision.number == 0 || HasRevision(tx, revision)) return OkStatus();
  Status lost =
      Error(StatusCode::kUnavailable, "the catalog has lost this change, as in a failover");
  lost.SetPayload(kLostChangePayload, {});
  return lost;
}

struct Draft {
  RevisionSpan span;
  v1::JournalRecord record;
};

// Drafts a record of the changes after the revision `reach`, or a snapshot if the catalog has
// forgotten that revision.
Draft DraftRecord(Transaction& tx, uint64_t reach) {
  Draft draft = {{reach >= OldestRevisionNumber(tx) ? reach : 0, LatestRevision(tx)}};
  for (const std::string& subject :
       draft.span.is_snapshot() ? ListAllSubjects(tx) : ListChangedAfter(tx, reach))
    *draft.record.add_entries() = EntryOf(tx, subject);
  return draft;
}

}  // namespace

Status StatusOfStanding(Standing standing) {
  const auto because = [](std::string_view cause) {
    return Error(StatusCode::kUnavailable, "{}", cause);
  };
  switch (standing) {
    case Standing::kBehind:
      return because("the catalog is out of date; the store has changes that it lacks");
    case Standing::kMoved:
      return because("the catalog's database has restarted or failed over, and is being checked");
    case Standing::kStranger:
      return because(
          "the store belongs to another catalog. If that one is in use, give this server its "
          "`catalog`, or another `store`. Only if it is gone for good, as after its database was "
          "dropped, run `tensorkeep-server adopt` with this server's settings; that loses no "
          "checkpoint or label, but stops the other catalog's servers");
    case Standing::kBeingRestored:
      return because(
          "the catalog is being restored; if that was cut off, restore it again from the start");
    case Standing::kCurrent:
      break;
  }
  return OkStatus();
}

bool Journal::Knows(Transaction& tx, const Revision& revision) {
  // A catalog forgets only revisions that the store has, or that a later snapshot overrides.
  return revision.number == 0 || HasRevision(tx, revision) ||
         revision.number < OldestRevisionNumber(tx);
}

Standing Journal::JudgeStanding(Transaction& tx, const JournalListing& listing) {
  const CatalogLocation location = locate_ ? locate_(tx) : CatalogLocation();
  const Ownership ownership =
      locate_ ? JudgeOwnership(listing.claims, location) : Ownership::kOwner;
  // A catalog that knows a revision knows all that led to it.
  const auto is_unknown = [&](const RevisionSpan& span) {
    return span.last.number == listing.Newest().number && !Knows(tx, span.last);
  };
  Standing standing = Standing::kCurrent;
  if (std::ranges::any_of(listing.records, is_unknown)) standing = Standing::kBehind;
  if (ownership == Ownership::kSuccessor) standing = Standing::kMoved;
  if (ownership == Ownership::kStranger) standing = Standing::kStranger;
  if (!location.is_whole && standing != Standing::kStranger) standing = Standing::kBeingRestored;
  if (!tx.status().ok()) return standing;

  standing_ = standing;
  if (standing == Standing::kCurrent) {
    const std::scoped_lock lock(mutex_);
    newest_in_store_ = listing.Newest();
    instance_ = location.instance;
  }
  return standing;
}

Status Journal::ConfirmCurrent(const Revision& revision) {
  TK_ASSIGN_OR_RETURN(const JournalListing listing, JournalListing::Of(folder_));
  return catalog_.Read([&](Transaction& tx) -> Status {
    TK_RETURN_IF_ERROR(StatusOfStanding(JudgeStanding(tx, listing)));
    return CheckNotLost(tx, revision);
  });
}

Revision Journal::RevisionOf(Transaction& tx) {
  SealChanges(tx);
  return LatestRevision(tx);
}

Status Journal::Acknowledge(const Revision& revision) {
  const Status recorded = MakeDurable(revision);
  // Any other code would tell the client that nothing has changed.
  return recorded.ok() ? recorded : Error(StatusCode::kUnavailable, "{}", MessageOf(recorded));
}

Status Journal::MakeDurable(const Revision& revision) {
  StatusOr<JournalListing> listed = JournalListing::Of(folder_);
  std::optional<Draft> draft;
  const auto check_and_draft = [&](Transaction& tx) -> Status {
    TK_RETURN_IF_ERROR(StatusOfStanding(JudgeStanding(tx, *listed)));
    TK_RETURN_IF_ERROR(CheckNotLost(tx, revision));
    if (listed->CompleteThrough() < revision.number)
      draft = DraftRecord(tx, listed->CompleteThrough());
    return OkStatus();
  };
  Status checked = listed.ok() ? catalog_.Read(check_and_draft) : listed.status();
  if (absl::IsResourceExhausted(checked))
    return Error(StatusCode::kUnavailable, "{}", MessageOf(checked));
  TK_RETURN_IF_ERROR(checked);

  JournalListing listing = *std::move(listed);
  if (!listing.challenges.empty()) folder_.Delete(listing.challenges).IgnoreError();
  if (!draft) return OkStatus();
  TK_RETURN_IF_ERROR(Annotate(WriteRecord(folder_, draft->span, draft->record), "the journal"));
  if (locate_) TK_RETURN_IF_ERROR(ConfirmCurrent(draft->span.last));
  // If compaction fails, the writer of the next record or the scrub will redo it.
  CompactIfDue(std::move(listing), draft->span).IgnoreError();
  return OkStatus();
}

Status Journal::CompactIfDue(JournalListing listing, const RevisionSpan& written) {
  // Revisions are kept for longer than any transaction waits to make its own durable.
  constexpr std::chrono::milliseconds kKeepRevisions = std::chrono::minutes(10);
  if (written.is_snapshot()) return DeleteContained(folder_, listing, written);
  if (listing.records.size() < kRecordsBeforeMerge) return OkStatus();
  const std::unique_lock lock(merging_, std::try_to_lock);
  if (!lock) return OkStatus();
  TK_ASSIGN_OR_RETURN(listing, JournalListing::Of(folder_));
  if (listing.CompleteThrough() < listing.Newest().number) return OkStatus();
  const Status merged = MergeRecords(folder_, listing);
  TK_RETURN_IF_ERROR(absl::IsDataLoss(merged) ? Scrub().status() : merged);
  return catalog_.Write([&](Transaction& tx) {
    ForgetOldRevisions(tx, written.last.number, tx.now_ms() - kKeepRevisions.count());
  });
}

Status Journal::Flush() {
  TK_ASSIGN_OR_RETURN(Revision latest, catalog_.Read(LatestRevision));
  if (latest.number == 0) {
    // Only a current catalog may get its first revision, so check before writing one.
    TK_RETURN_IF_ERROR(ConfirmCurrent({}));
    TK_ASSIGN_OR_RETURN(latest, catalog_.Write([](Transaction& tx) {
      if (LatestRevision(tx).number == 0) RestartRevisions(tx, 1);
      return LatestRevision(tx);
    }));
  }
  // Servers that start together each restart the revisions once, which replaces `latest`.
  constexpr int kMostTries = 32;
  for (int tries = 1;; ++tries) {
    Status flushed = MakeDurable(latest);
    if (flushed.ok() || tries == kMostTries || !IsLostChange(flushed)) return flushed;
    TK_ASSIGN_OR_RETURN(latest, catalog_.Read(LatestRevision));
  }
}

StatusOr<Standing> Journal::RefreshStanding() {
  TK_ASSIGN_OR_RETURN(const JournalListing listing, JournalListing::Of(folder_));
  CatalogLocation location;
  TK_ASSIGN_OR_RETURN(const Standing standing, catalog_.Read([&](Transaction& tx) {
    if (locate_) location = locate_(tx);
    return JudgeStanding(tx, listing);
  }));
  if (locate_ && JudgeOwnership(listing.claims, location) == Ownership::kOwnerAtNewAddress) {
    TK_RETURN_IF_ERROR(
        folder_.Replace(OwnerClaim::For(location, listing.claims.back().epoch).ObjectName(), {}));
  }
  return standing;
}

Status Journal::CheckCurrent() {
  return locate_ ? ReadIfCurrent([](Transaction&) {}) : CheckLastStanding();
}

Status Journal::ReadIfCurrent(absl::FunctionRef<void(Transaction&)> body) {
  TK_RETURN_IF_ERROR(CheckLastStanding());
  const auto read_if_as_before = [&] {
    std::unique_lock lock(mutex_);
    const Revision newest = newest_in_store_;
    const std::string instance = instance_;
    lock.unlock();
    return catalog_.Read([&](Transaction& tx) {
      const CatalogLocation location = locate_ ? locate_(tx) : CatalogLocation();
      const bool is_as_before =
          !locate_ || (location.is_whole && location.instance == instance && Knows(tx, newest));
      if (is_as_before) body(tx);
      return is_as_before;
    });
  };
  TK_ASSIGN_OR_RETURN(bool done, read_if_as_before());
  if (done) return OkStatus();
  TK_RETURN_IF_ERROR(ConfirmCurrent({}));
  TK_ASSIGN_OR_RETURN(done, read_if_as_before());
  return done ? OkStatus() : StatusOfStanding(Standing::kMoved);
}

Status Journal::CheckLastStanding() const { return StatusOfStanding(standing_); }

StatusOr<bool> Journal::IsOwnerGone(const OwnerClaim& owner, const CatalogLocation& location) {
  std::unique_lock lock(mutex_);
  const std::string served = instance_;
  lock.unlock();
  // No challenge is needed if this server used to serve the owner's instance, which its database
  // has replaced, or if it served this instance and another has since taken the store.
  if (OwnerClaim::For({.instance = served}).instance == owner.instance) return true;
  if (served == location.instance) return false;
  TK_ASSIGN_OR_RETURN(const bool is_alive, IsOwnerAlive(folder_));
  return !is_alive;
}

Status Journal::TakeOwnership(bool by_force) {
  // A former instance is recognized, and refused, for this many restarts.
  constexpr uint64_t kEpochsKept = 8;
  if (!locate_) return OkStatus();
  TK_ASSIGN_OR_RETURN(JournalListing listing, JournalListing::Of(folder_));
  TK_ASSIGN_OR_RETURN(const CatalogLocation location, catalog_.Read(locate_));
  const auto is_successor = [&] {
    return JudgeOwnership(listing.claims, location) == Ownership::kSuccessor;
  };
  if (!by_force && is_successor() && !listing.claims.empty()) {
    TK_ASSIGN_OR_RETURN(const bool is_free, IsOwnerGone(listing.claims.back(), location));
    // Another server of this catalog may have claimed the store meanwhile, and answered the
    // challenge.
    TK_ASSIGN_OR_RETURN(listing, JournalListing::Of(folder_));
    if (!is_free && is_successor())
      return Damaged("{}", MessageOf(StatusOfStanding(Standing::kStranger)));
  }
  if (!by_force && !is_successor()) return OkStatus();

  is_new_owner_ = true;
  const OwnerClaim ours =
      OwnerClaim::For(location, listing.claims.empty() ? 1 : listing.claims.back().epoch + 1);
  TK_RETURN_IF_ERROR(folder_.Replace(ours.ObjectName(), {}));
  std::vector<std::string> former;
  for (const OwnerClaim& claim : listing.claims) {
    if (by_force || claim.epoch + kEpochsKept < ours.epoch) former.push_back(claim.ObjectName());
  }
  return folder_.Delete(former);
}

StatusOr<std::vector<std::string>> Journal::Scrub() {
  TK_ASSIGN_OR_RETURN(const JournalListing listing, JournalListing::Of(folder_));
  for (const RevisionSpan& span : listing.records) folder_.Evict(span.ObjectName());
  TK_ASSIGN_OR_RETURN(const JournalContents history, ReadJournal(folder_));
  if (history.problems.empty()) return history.problems;
  TK_ASSIGN_OR_RETURN(const Draft draft, catalog_.Read([&](Transaction& tx) -> StatusOr<Draft> {
    TK_RETURN_IF_ERROR(StatusOfStanding(JudgeStanding(tx, listing)));
    return DraftRecord(tx, 0);
  }));
  TK_RETURN_IF_ERROR(WriteRecord(folder_, draft.span, draft.record));
  TK_RETURN_IF_ERROR(DeleteContained(folder_, listing, draft.span));
  return history.problems;
}

void Journal::StartOver(Transaction& tx, const Revision& newest) {
  constexpr uint64_t kLeap = 1'000'000;
  RestartRevisions(tx, std::max(newest.number, LatestRevision(tx).number) + kLeap);
}

}  // namespace tensorkeep::server
