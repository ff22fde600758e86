#include "server/journal/compaction.h"

#include <algorithm>

#include "server/segments/object_io.h"

namespace tensorkeep::server {
namespace {

using Entries = std::map<std::string, v1::JournalEntry>;

void AddOlder(v1::JournalRecord record, Entries& entries) {
  for (v1::JournalEntry& entry : *record.mutable_entries()) {
    std::string subject = entry.subject();
    entries.try_emplace(std::move(subject), std::move(entry));
  }
}

void DropPolicies(Entries& entries) {
  for (auto& [subject, entry] : entries) {
    if (!entry.has_scope()) continue;
    entry.mutable_scope()->clear_operators_policy();
    entry.mutable_scope()->clear_jobs_policy();
  }
}

}  // namespace

StatusOr<JournalContents> ReadJournal(ObjectStore& folder) {
  TK_ASSIGN_OR_RETURN(const JournalListing listing, JournalListing::Of(folder));
  JournalContents history = {.newest = listing.Newest()};
  // The revisions up to this one have yet to be read.
  uint64_t unread = history.newest.number;
  std::string cause;
  const auto note_gap = [&](uint64_t since) {
    history.problems.push_back(fmt::format("the journal lacks the changes {} to {}{}", since + 1,
                                           unread, std::exchange(cause, "")));
  };
  for (const RevisionSpan& span : listing.records) {
    // A catalog that went back in time may have left a second record with the newest number.
    const bool is_rival = span.last.number == history.newest.number && span.last != history.newest;
    if (span.since >= unread && !is_rival) continue;
    StatusOr<v1::JournalRecord> record = ReadRecord(folder, span);
    if (absl::IsDataLoss(record.status())) {
      cause = fmt::format(" ({})", MessageOf(record.status()));
      continue;
    }
    TK_RETURN_IF_ERROR(record.status());
    if (span.last.number < unread) note_gap(span.last.number);
    for (v1::JournalEntry& entry : *record->mutable_entries()) {
      if (!history.problems.empty()) entry.clear_token();
    }
    AddOlder(*std::move(record), history.entries);
    unread = std::min(unread, span.since);
  }
  if (unread > 0) note_gap(0);
  if (history.problems.empty()) return history;

  TK_ASSIGN_OR_RETURN(const JournalListing again, JournalListing::Of(folder));
  if (again.records != listing.records)
    return Error(StatusCode::kUnavailable, "the journal changed while it was being read");
  DropPolicies(history.entries);
  return history;
}

Status MergeRecords(ObjectStore& folder, const JournalListing& listing) {
  const std::vector<RevisionSpan> needed = listing.Needed();
  RevisionSpan merged = {.last = listing.Newest()};
  Entries entries;
  uint64_t bytes = 0;
  for (size_t i = 0; i < needed.size(); ++i) {
    TK_ASSIGN_OR_RETURN(const uint64_t size, SizeOfObject(folder, needed[i].ObjectName()));
    const bool few_are_left = needed.size() - i <= kRecordsBeforeMerge / 2;
    if (i > 0 && few_are_left && size > 2 * std::max(bytes, kBlockBytes)) break;
    TK_ASSIGN_OR_RETURN(v1::JournalRecord older, ReadRecord(folder, needed[i]));
    AddOlder(std::move(older), entries);
    merged.since = needed[i].since;
    bytes += size;
  }
  v1::JournalRecord record;
  for (auto& [subject, entry] : entries) {
    const bool is_gone = entry.state_case() == v1::JournalEntry::STATE_NOT_SET;
    if (!is_gone || !merged.is_snapshot()) *record.add_entries() = std::move(entry);
  }
  TK_RETURN_IF_ERROR(WriteRecord(folder, merged, record));
  for (const RevisionSpan& span : needed) {
    if (!merged.Contains(span)) TK_RETURN_IF_ERROR(DeleteContained(folder, listing, span));
  }
  return DeleteContained(folder, listing, merged);
}

Status DeleteContained(ObjectStore& folder, const JournalListing& listing,
                       const RevisionSpan& kept) {
  std::vector<std::string> names;
  for (const RevisionSpan& span : listing.records) {
    if (span != kept && kept.Contains(span)) names.push_back(span.ObjectName());
  }
  return names.empty() ? OkStatus() : folder.Delete(names);
}

}  // namespace tensorkeep::server
