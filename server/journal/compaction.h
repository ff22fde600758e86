// Reading the journal's records as one, and merging them so that they stay few. Neither needs the
// catalog.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "server/journal/listing.h"

namespace tensorkeep::server {

// All that the journal tells.
struct History {
  // Whether there is a journal, and none of it is lost.
  bool is_whole() const { return newest.number > 0 && problems.empty(); }

  Revision newest;
  // The newest of each subject. If part of the journal is lost, it may have held a revocation or a
  // tag; so the tokens from before that part are left out, and so are all policies.
  std::map<std::string, v1::JournalEntry> entries;
  // What is lost.
  std::vector<std::string> problems;
};

// UNAVAILABLE if another server merges the records meanwhile.
StatusOr<History> ReadHistory(ObjectStore& folder);

// Past this many records, a merge is due.
inline constexpr size_t kRecordsBeforeMerge = 32;

// Replaces the newest records with one, and deletes all that others contain. An entry is rewritten
// only when about as much has been written after it, so the cost of a change does not grow with
// the store. Any number of servers may do this at once. The listing must have no gap.
Status MergeRecords(ObjectStore& folder, const JournalListing& listing);

// Deletes the listed records that this one, which is durable, makes needless.
Status DeleteContained(ObjectStore& folder, const JournalListing& listing, const Span& kept);

}  // namespace tensorkeep::server
