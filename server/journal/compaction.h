// Reading the journal's records together, and merging them so that they stay few. Neither needs the
// catalog.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "server/journal/listing.h"

namespace tensorkeep::server {

// The combined contents of the journal's records.
struct JournalContents {
  // Whether there is a journal, and none of it is lost.
  bool is_whole() const { return newest.number > 0 && problems.empty(); }

  Revision newest;
  // The newest entry of each subject. A lost part of the journal may have held a revocation or a
  // tag, so after a loss the tokens from before that part are left out, and so are all policies.
  std::map<std::string, v1::JournalEntry> entries;
  // Describes each part of the journal that is lost.
  std::vector<std::string> problems;
};

// Reads the whole journal. Returns UNAVAILABLE if another server merges the records meanwhile.
StatusOr<JournalContents> ReadJournal(ObjectStore& folder);

// Past this many records, a merge is due.
inline constexpr size_t kRecordsBeforeMerge = 32;

// Replaces the newest records with one, and deletes all that others contain. An entry is rewritten
// only when about as much has been written after it, so the cost of a change does not grow with
// the store. Any number of servers may do this at once. The listing must have no gap.
Status MergeRecords(ObjectStore& folder, const JournalListing& listing);

// Deletes the listed records that `kept` contains. `kept` must be durable.
Status DeleteContained(ObjectStore& folder, const JournalListing& listing,
                       const RevisionSpan& kept);

}  // namespace tensorkeep::server
