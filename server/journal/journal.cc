#include "server/journal/journal.h"

#include <algorithm>
#include <chrono>

#include "server/journal/compaction.h"
#include "server/journal/entries.h"

namespace tensorkeep::server {
namespace {

Status CheckNotLost(Transaction& tx, const Revision& revision) {
  if (revision.number == 0 || HasRevision(tx, revision)) return OkStatus();
  return Error(StatusCode::kUnavailable, "the catalog has lost this change, as in a failover");
}

struct Draft {
  Span span;
  v1::JournalRecord record;
};

// Of what has changed after the revision `reach`, or of everything if that is no longer known.
Draft DraftRecord(Transaction& tx, uint64_t reach) {
  Draft draft = {{reach >= OldestRevisionNumber(tx) ? reach : 0, LatestRevision(tx)}};
  for (const std::string& subject :
       draft.span.is_snapshot() ? ListAllSubjects(tx) : ListChangedAfter(tx, reach))
    *draft.record.add_entries() = EntryOf(tx, subject);
  return draft;
}

}  // namespace

Status Explain(Standing standing) {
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
          "`catalog`, or another `store`. Only if it is gone for good, run `tensorkeep-server "
          "adopt` with this server's settings; that loses no checkpoint or label, but stops the "
          "other catalog's servers");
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

Standing Journal::Judge(Transaction& tx, const JournalListing& listing) {
  const CatalogLocation location = locate_ ? locate_(tx) : CatalogLocation();
  const Ownership ownership =
      locate_ ? JudgeOwnership(listing.claims, location) : Ownership::kOwner;
  // A catalog that knows a revision knows all that led to it.
  const auto is_unknown = [&](const Span& span) {
    return span.last.number == listing.Newest().number && !Knows(tx, span.last);
  };
  Standing standing = Standing::kCurrent;
  if (std::ranges::any_of(listing.records, is_unknown)) standing = Standing::kBehind;
  if (ownership == Ownership::kSuccessor) standing = Standing::kMoved;
  if (ownership == Ownership::kStranger) standing = Standing::kStranger;
  if (!tx.status().ok()) return standing;

  standing_ = standing;
  if (standing == Standing::kCurrent) {
    const std::scoped_lock lock(mutex_);
    newest_in_store_ = listing.Newest();
    instance_ = location.instance;
  }
  return standing;
}

Status Journal::Confirm(const Revision& revision) {
  TK_ASSIGN_OR_RETURN(const JournalListing listing, JournalListing::Of(folder_));
  return catalog_.Read([&](Transaction& tx) -> Status {
    TK_RETURN_IF_ERROR(Explain(Judge(tx, listing)));
    return CheckNotLost(tx, revision);
  });
}

Revision Journal::Seal(Transaction& tx) {
  SealChanges(tx);
  return LatestRevision(tx);
}

Status Journal::Acknowledge(const Revision& revision) {
  const Status secured = Secure(revision);
  // Any other code would tell the client that nothing has changed.
  return secured.ok() ? secured : Error(StatusCode::kUnavailable, "{}", MessageOf(secured));
}

Status Journal::Secure(const Revision& revision) {
  TK_ASSIGN_OR_RETURN(JournalListing listing, JournalListing::Of(folder_));
  std::optional<Draft> draft;
  TK_RETURN_IF_ERROR(catalog_.Read([&](Transaction& tx) -> Status {
    TK_RETURN_IF_ERROR(Explain(Judge(tx, listing)));
    TK_RETURN_IF_ERROR(CheckNotLost(tx, revision));
    if (listing.Reach() < revision.number) draft = DraftRecord(tx, listing.Reach());
    return OkStatus();
  }));
  if (!draft) return OkStatus();
  TK_RETURN_IF_ERROR(Annotate(WriteRecord(folder_, draft->span, draft->record), "the journal"));
  if (locate_) TK_RETURN_IF_ERROR(Confirm(draft->span.last));
  // What this leaves undone, the next record's writer or the scrub does.
  Tidy(std::move(listing), draft->span).IgnoreError();
  return OkStatus();
}

Status Journal::Tidy(JournalListing listing, const Span& written) {
  // No transaction waits this long to secure its revision.
  constexpr std::chrono::milliseconds kKeepRevisions = std::chrono::minutes(10);
  if (written.is_snapshot()) return DeleteContained(folder_, listing, written);
  if (listing.records.size() < kRecordsBeforeMerge) return OkStatus();
  const std::unique_lock lock(merging_, std::try_to_lock);
  if (!lock) return OkStatus();
  TK_ASSIGN_OR_RETURN(listing, JournalListing::Of(folder_));
  if (listing.Reach() < listing.Newest().number) return OkStatus();
  const Status merged = MergeRecords(folder_, listing);
  TK_RETURN_IF_ERROR(absl::IsDataLoss(merged) ? Scrub().status() : merged);
  return catalog_.Write([&](Transaction& tx) {
    ForgetOldRevisions(tx, written.last.number, tx.now_ms() - kKeepRevisions.count());
  });
}

Status Journal::Flush() {
  TK_ASSIGN_OR_RETURN(Revision latest, catalog_.Read(LatestRevision));
  if (latest.number == 0) {
    // It may be in the middle of being restored, and must then be left alone.
    TK_RETURN_IF_ERROR(Confirm({}));
    TK_ASSIGN_OR_RETURN(latest, catalog_.Write([](Transaction& tx) {
      if (LatestRevision(tx).number == 0) RestartRevisions(tx, 1);
      return LatestRevision(tx);
    }));
  }
  return Secure(latest);
}

StatusOr<Standing> Journal::Examine() {
  TK_ASSIGN_OR_RETURN(const JournalListing listing, JournalListing::Of(folder_));
  CatalogLocation location;
  TK_ASSIGN_OR_RETURN(const Standing standing, catalog_.Read([&](Transaction& tx) {
    if (locate_) location = locate_(tx);
    return Judge(tx, listing);
  }));
  if (locate_ && JudgeOwnership(listing.claims, location) == Ownership::kOwnerAtNewAddress) {
    TK_RETURN_IF_ERROR(
        folder_.Replace(Claim::For(location, listing.claims.back().epoch).ObjectName(), {}));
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
      const bool is_as_before = !locate_ || (Knows(tx, newest) && locate_(tx).instance == instance);
      if (is_as_before) body(tx);
      return is_as_before;
    });
  };
  TK_ASSIGN_OR_RETURN(bool done, read_if_as_before());
  if (done) return OkStatus();
  TK_RETURN_IF_ERROR(Confirm({}));
  TK_ASSIGN_OR_RETURN(done, read_if_as_before());
  return done ? OkStatus() : Explain(Standing::kMoved);
}

Status Journal::CheckLastStanding() const { return Explain(standing_); }

Status Journal::TakeOwnership(bool by_force) {
  // A former instance is recognized, and refused, for this many restarts.
  constexpr uint64_t kEpochsKept = 8;
  if (!locate_) return OkStatus();
  TK_ASSIGN_OR_RETURN(const JournalListing listing, JournalListing::Of(folder_));
  TK_ASSIGN_OR_RETURN(const CatalogLocation location, catalog_.Read(locate_));
  if (!by_force && JudgeOwnership(listing.claims, location) != Ownership::kSuccessor)
    return OkStatus();
  const Claim ours =
      Claim::For(location, listing.claims.empty() ? 1 : listing.claims.back().epoch + 1);
  TK_RETURN_IF_ERROR(folder_.Replace(ours.ObjectName(), {}));
  std::vector<std::string> former;
  for (const Claim& claim : listing.claims) {
    if (by_force || claim.epoch + kEpochsKept < ours.epoch) former.push_back(claim.ObjectName());
  }
  return folder_.Delete(former);
}

StatusOr<std::vector<std::string>> Journal::Scrub() {
  TK_ASSIGN_OR_RETURN(const JournalListing listing, JournalListing::Of(folder_));
  for (const Span& span : listing.records) folder_.Evict(span.ObjectName());
  TK_ASSIGN_OR_RETURN(const History history, ReadHistory(folder_));
  if (history.problems.empty()) return history.problems;
  TK_ASSIGN_OR_RETURN(const Draft draft, catalog_.Read([&](Transaction& tx) -> StatusOr<Draft> {
    TK_RETURN_IF_ERROR(Explain(Judge(tx, listing)));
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
