#include "server/checkpoints/offline/restoration.h"

#include <algorithm>

#include "core/format/commit_record.h"
#include "core/format/objects.h"
#include "server/catalog/tables/history.h"
#include "server/catalog/tables/labels.h"
#include "server/catalog/tables/locks.h"
#include "server/catalog/tables/projects.h"
#include "server/catalog/tables/trash.h"
#include "server/checkpoints/lifecycle/removal.h"
#include "server/journal/entries.h"

namespace tensorkeep::server {
namespace {

// Whether the checkpoint still has the references that it had at its commit.
bool HoldsItsObjects(const CheckpointRow& row) {
  return row.committed_ms && row.state != CheckpointState::kReleased;
}

void ReplaceObject(Transaction& tx, const ObjectRow& row) {
  RemoveObject(tx, row.id);
  InsertObject(tx, row);
}

// Makes the object live, whatever the catalog had decided for it.
void Revive(Transaction& tx, const ObjectRow& surveyed) {
  const std::optional<ObjectRow> known = FindObject(tx, surveyed.id);
  ObjectRow row = known && known->bytes > 0 && surveyed.checkpoint.empty() ? *known : surveyed;
  row.state = ObjectState::kLive;
  ReplaceObject(tx, row);
}

// Frees `sequence` for `row`. A catalog that was behind may have given it to another save, which
// gets a new one.
void VacateSequence(Transaction& tx, const CheckpointRow& row, uint64_t sequence) {
  std::optional<CheckpointRow> holder = FindBySequence(tx, RunOf(row), sequence);
  if (!holder || holder->id == row.id) return;
  holder->sequence = LastSequence(tx, RunOf(row)) + 1;
  PutCheckpoint(tx, *holder);
}

// Turns `row` back into an upload that has all its segments, an open commit and an expired lease.
void Reopen(Transaction& tx, CheckpointRow& row, ObjectRow record) {
  for (const std::string& tag : TagsOf(tx, row.id)) RemoveTag(tx, row.id, tag);
  row.state = CheckpointState::kUploading;
  row.stored_bytes -= record.bytes;
  row.reserved_bytes = ChargedSize(CommitRecord::EncodedSize(row.segment_count));
  row.commit_object.reset();
  row.committed_ms.reset();
  row.nan_count = 0;
  row.inf_count = 0;
  record.state = ObjectState::kWriting;
  record.bytes = 0;
  ReplaceObject(tx, record);
}

// Copies the fields that Begin set, and that a commit record does not hold.
void KeepRequest(const CheckpointRow& known, CheckpointRow& row) {
  row.begin_key = known.begin_key;
  row.tag = known.tag;
  row.overwrite = known.overwrite;
  row.began_ms = known.began_ms;
  row.job = known.job;
  row.conditional = known.conditional;
  row.host = known.host;
  row.user = known.user;
  row.world_size = known.world_size;
  row.parent = known.parent;
  row.parent_id = known.parent_id;
}

// If several checkpoints share a step, all but the last must have been superseded or overwritten.
void SupersedeEarlierAtStep(Transaction& tx, const CheckpointRow& row) {
  std::vector<CheckpointRow> rows = ListAtStep(tx, RunOf(row), row.step);
  for (size_t i = 0; i + 1 < rows.size(); ++i) {
    rows[i].superseded = true;
    UpdateCheckpoint(tx, rows[i], &CheckpointRow::superseded);
  }
}

}  // namespace

Restoration::Restoration(Store& store, const std::optional<JournalContents>& history,
                         bool has_journal, const std::vector<Hash>& records)
    : store_(store),
      history_(history),
      journal_is_whole_(history ? history->is_whole() : has_journal),
      records_(records.begin(), records.end()) {}

const v1::JournalEntry* Restoration::EntryFor(const std::string& checkpoint) const {
  if (!history_) return nullptr;
  const auto found = history_->entries.find(CheckpointSubject(checkpoint));
  return found == history_->entries.end() ? nullptr : &found->second;
}

bool Restoration::HasSoundRows(Transaction& tx, const CheckpointRow& row) const {
  if (!HoldsItsObjects(row)) return false;
  if (!history_) return true;
  const bool is_unacknowledged = journal_is_whole_ && row.is_kept() && EntryFor(row.id) == nullptr;
  const Hash record = row.commit_object.value_or(Hash());
  // Once its record's row is gone, an ended checkpoint drops its references, a batch at a time.
  if (row.state == CheckpointState::kEnded && !FindObject(tx, record)) return false;
  return !is_unacknowledged && records_.contains(record);
}

std::vector<Hash> Restoration::RecordsToSurvey(Transaction& tx) const {
  std::set<Hash> wanted = records_;
  for (const ObjectRow& record : ListObjectsOfKind(tx, kCommitKind)) {
    const std::optional<CheckpointRow> row = FindCheckpoint(tx, record.checkpoint);
    const bool is_unfinished =
        row && !row->committed_ms && journal_is_whole_ && EntryFor(row->id) == nullptr;
    if (is_unfinished || (row && HasSoundRows(tx, *row))) wanted.erase(record.id);
  }
  return {wanted.begin(), wanted.end()};
}

void Restoration::Import(Transaction& tx, const Survey::Checkpoint& found) const {
  CheckpointRow row = found.row;
  ObjectRow record = found.objects.at(row.commit_object.value_or(Hash()));
  const std::optional<CheckpointRow> known = FindCheckpoint(tx, row.id);
  if (known && HasSoundRows(tx, *known)) {
    // A commit that was retried leaves two records. The one that the catalog does not use is
    // garbage.
    record.state = ObjectState::kDead;
    if (known->commit_object != record.id) ReplaceObject(tx, record);
    return;
  }
  if (known) {
    KeepRequest(*known, row);
    DropReferences(tx, row.id);
  }
  AddProjectIfNew(tx, row.project);
  const v1::JournalEntry* const entry = EntryFor(row.id);
  const bool is_unacknowledged = entry == nullptr && journal_is_whole_;
  for (const auto& [id, object] : found.objects) {
    if (is_unacknowledged && id == record.id) continue;
    Revive(tx, object);
    AddReference(tx, row.id, id);
  }
  for (const SegmentRow& segment : found.segments) InsertSegment(tx, segment);

  if (entry != nullptr) {
    if (entry->has_checkpoint()) row.sequence = entry->checkpoint().sequence();
    VacateSequence(tx, row, row.sequence);
    AbandonAttemptsOf(tx, row.id);
    RemoveJobTerms(tx, row.id);
  } else if (const auto holder = FindBySequence(tx, RunOf(row), row.sequence);
             holder && holder->id != row.id) {
    row.sequence = LastSequence(tx, RunOf(row)) + 1;
  }
  if (is_unacknowledged) {
    Reopen(tx, row, record);
  } else {
    // The entry, if there is one, has the true position.
    row.position = row.sequence;
  }
  if (entry != nullptr && entry->has_checkpoint())
    return RestoreCheckpoint(tx, row, entry->checkpoint());
  PutCheckpoint(tx, row);
  if (entry == nullptr && !is_unacknowledged) SupersedeEarlierAtStep(tx, row);
}

std::vector<std::string> Restoration::RestoreCheckpoints(Transaction& tx) const {
  // Purge the checkpoints that the journal shows as removed for good, even if their commit records
  // still exist.
  for (const CheckpointState state : {CheckpointState::kCommitted, CheckpointState::kTrashed}) {
    for (const CheckpointRow& row : ListInState(tx, state)) {
      const v1::JournalEntry* const entry = EntryFor(row.id);
      if (entry != nullptr ? !entry->has_checkpoint() : journal_is_whole_)
        Remove(store_, tx, row, Cause::kPurged, "");
    }
  }
  std::vector<std::string> lost;
  TrashClockRow clock = GetTrashClock(tx);
  for (const auto& [subject, entry] : history_->entries) {
    if (!entry.has_checkpoint()) continue;
    const v1::CheckpointEntry& wanted = entry.checkpoint();
    clock.elapsed_us = std::max(clock.elapsed_us, wanted.moved_us());
    std::optional<CheckpointRow> row =
        FindCheckpoint(tx, subject.substr(kCheckpointSubject.size()));
    if (!row || !HoldsItsObjects(*row)) {
      lost.push_back(wanted.name() + ": its commit record is missing or damaged");
      continue;
    }
    if (EntryOf(tx, subject).SerializeAsString() == entry.SerializeAsString()) continue;
    if (const auto record = FindObject(tx, row->commit_object.value_or(Hash())))
      Revive(tx, *record);
    VacateSequence(tx, *row, wanted.sequence());
    RestoreCheckpoint(tx, *row, wanted);
  }
  PutTrashClock(tx, {clock.elapsed_us, tx.now_ms()});
  return lost;
}

void Restoration::RestoreOtherSubjects(Transaction& tx) const {
  std::map<std::string, v1::JournalEntry> entries = history_->entries;
  for (const std::string& subject : ListAllSubjects(tx)) entries[subject].set_subject(subject);
  // A revocation stays in force even if it never reached the journal.
  for (const std::string& subject : ListChangedAfter(tx, 0)) {
    if (subject.starts_with(kTokenSubject) && !EntryOf(tx, subject).has_token())
      entries.erase(subject);
  }
  for (const auto& [subject, entry] : entries) {
    if (!subject.starts_with(kCheckpointSubject)) RestoreSubject(tx, entry);
  }
}

std::vector<std::string> Restoration::Apply(Transaction& tx, const Survey& survey) const {
  LockAllProjects(tx);
  for (const Survey::Checkpoint& found : survey.checkpoints) Import(tx, found);
  if (!survey.checkpoints.empty()) RecountStoredBytes(tx);
  if (!history_) return {};
  // A retry of a rollback that is now undone must not be answered as done.
  ForgetRollbacksBefore(tx, INT64_MAX);
  RestoreOtherSubjects(tx);
  return RestoreCheckpoints(tx);
}

}  // namespace tensorkeep::server
