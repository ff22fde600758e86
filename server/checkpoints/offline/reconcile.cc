#include "server/checkpoints/offline/reconcile.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/format/commit_record.h"
#include "server/checkpoints/lifecycle/removal.h"
#include "server/checkpoints/offline/pairing.h"
#include "server/checkpoints/offline/restoration.h"
#include "server/checkpoints/offline/survey.h"
#include "server/checkpoints/save/settle.h"
#include "server/journal/compaction.h"
#include "server/segments/object_io.h"

namespace tensorkeep::server {
namespace {

// Maps the name of each live object of an upload to that upload's id.
using UploadsObjects = std::map<std::string, std::string>;

UploadsObjects ListUploadsObjects(Transaction& tx) {
  UploadsObjects uploads;
  for (const CheckpointRow& upload : ListInState(tx, CheckpointState::kUploading)) {
    for (const ObjectRow& object : ListObjectsOf(tx, upload.id, ObjectState::kLive))
      uploads[ObjectName(object.id, object.kind)] = upload.id;
  }
  return uploads;
}

// Aborts the uploads that have lost an object. They ended in the history that the catalog lacks,
// and committing one would give an incomplete checkpoint.
void AbortCollectedUploads(Store& store, Transaction& tx, const UploadsObjects& uploads,
                           const std::vector<std::string>& names) {
  for (const auto& [name, id] : uploads) {
    if (std::ranges::binary_search(names, name)) continue;
    if (const auto row = FindCheckpoint(tx, id); row && row->state == CheckpointState::kUploading)
      AbortUpload(store, tx, *row, "aborted while the catalog was out of date");
  }
}

// Returns the records that have no row. A catalog that is not behind is right about all others.
std::vector<Hash> UnknownRecords(Transaction& tx, std::vector<Hash> records) {
  std::set<Hash> known;
  for (const ObjectRow& row : ListObjectsOfKind(tx, kCommitKind)) known.insert(row.id);
  std::erase_if(records, [&](const Hash& id) { return known.contains(id); });
  return records;
}

}  // namespace

StatusOr<Reconciled> Reconcile(Store& store, bool despite_gaps) {
  TK_ASSIGN_OR_RETURN(const JournalListing listing, JournalListing::Of(store.journal().folder()));
  TK_ASSIGN_OR_RETURN(const Standing standing, store.journal().RefreshStanding());
  if (standing != Standing::kBehind) TK_RETURN_IF_ERROR(StatusOfStanding(standing));
  Reconciled result = {.was_behind = standing == Standing::kBehind,
                       .is_new_owner = store.journal().is_new_owner(),
                       .has_journal = !listing.records.empty()};

  // The catalog, the journal and the objects are read in this order. So an object that either of
  // the first two names, and that the listing lacks, has been deleted and is not just new.
  Revision before;
  UploadsObjects uploads;
  TK_RETURN_IF_ERROR(store.catalog().Read([&](Transaction& tx) {
    before = LatestRevision(tx);
    if (result.was_behind) uploads = ListUploadsObjects(tx);
  }));
  std::optional<JournalContents> history;
  if (result.was_behind) {
    TK_ASSIGN_OR_RETURN(history, ReadJournal(store.journal().folder()));
    result.lost_history = history->problems;
    if (!history->is_whole() && !despite_gaps) {
      return Damaged(
          "the catalog is out of date, and {}; put the current catalog back, or run "
          "`tensorkeep-server rebuild` with this server's settings",
          history->problems.empty() ? "the journal is gone" : history->problems[0]);
    }
  }
  TK_ASSIGN_OR_RETURN(const std::vector<std::string> names, store.objects().List());

  const Restoration restoration(store, history, result.has_journal, RecordsAmong(names));
  TK_ASSIGN_OR_RETURN(const std::vector<Hash> wanted, store.catalog().Read([&](Transaction& tx) {
    return history ? restoration.RecordsToSurvey(tx) : UnknownRecords(tx, RecordsAmong(names));
  }));
  TK_ASSIGN_OR_RETURN(const Survey survey, SurveyRecords(store.objects(), wanted));
  result.added_count = survey.checkpoints.size();

  TK_RETURN_IF_ERROR(store.catalog().Write([&](Transaction& tx) -> Status {
    // Another server may have caught up meanwhile, or the catalog gone back in time once more.
    const bool is_as_judged =
        history ? LatestRevision(tx) == before && OldestRevisionNumber(tx) <= history->newest.number
                : Journal::Knows(tx, listing.Newest()) && Journal::Knows(tx, before);
    if (!is_as_judged)
      return Error(StatusCode::kAborted, "the catalog changed while it was catching up");
    result.lost_checkpoints = restoration.Apply(tx, survey);
    AbortCollectedUploads(store, tx, uploads, names);
    // Restart the revisions, since a former owner may still be writing records.
    if (history || result.is_new_owner)
      Journal::StartOver(tx, history ? history->newest : listing.Newest());
    return OkStatus();
  }));
  store.journal().NoteReconciled();
  // A whole journal names the checkpoints of unreadable records, and they are reported above.
  if (!history || !history->is_whole()) {
    for (const std::string& why : survey.unreadable_records)
      result.lost_checkpoints.push_back("a checkpoint whose name is not known: " + why);
  }
  TK_RETURN_IF_ERROR(store.journal().Flush());
  // Errors are ignored here, since a running server retries this and logs what fails.
  SettleCommits(store, Settling::kExpired).IgnoreError();
  return result;
}

Status CheckCatalogIsComplete(Catalog& catalog, ObjectStore& objects) {
  TK_ASSIGN_OR_RETURN(const std::vector<std::string> names, objects.List());
  TK_ASSIGN_OR_RETURN(const std::vector<Hash> unknown, catalog.Read([&](Transaction& tx) {
    return UnknownRecords(tx, RecordsAmong(names));
  }));
  for (const Hash& id : unknown) {
    const StatusOr<CommitRecord> record = ReadCommitRecord(objects, ObjectName(id, kCommitKind));
    // Skip a damaged record. A rebuild reports it, but cannot import it.
    if (absl::IsDataLoss(record.status())) continue;
    TK_RETURN_IF_ERROR(record.status());
    return Damaged("the catalog does not know {}, so it is new, out of date or another store's",
                   Printable(fmt::format("{}/{}@{}", record->project, record->run, record->step)));
  }
  return OkStatus();
}

StatusOr<std::vector<std::string>> ListLeftovers(Store& store) {
  TK_ASSIGN_OR_RETURN(std::vector<std::string> names, store.objects().List());
  std::set<std::string> known;
  TK_RETURN_IF_ERROR(store.catalog().Read([&](Transaction& tx) {
    for (const std::string_view kind : {kManifestKind, kSegmentKind, kCommitKind}) {
      for (const ObjectRow& row : ListObjectsOfKind(tx, kind))
        known.insert(ObjectName(row.id, kind));
    }
  }));
  std::erase_if(names, [&](const std::string& name) {
    return known.contains(name) || name.ends_with(kMarkerEnding);
  });
  return names;
}

}  // namespace tensorkeep::server
