// The state of the journal, as far as the names of its objects tell it.
#pragma once

#include <cstdint>
#include <vector>

#include "server/journal/ownership.h"
#include "server/journal/record.h"

namespace tensorkeep::server {

struct JournalListing {
  // Lists the folder, ignoring names that are not the journal's.
  static StatusOr<JournalListing> Of(ObjectStore& folder);

  // Returns the highest revision up to which the records are complete: they start with a snapshot
  // and have no gap. Returns 0 if two records end in different revisions of the same number, since
  // one of them is then wrong.
  uint64_t CompleteThrough() const;

  // The last revision of the newest record. Its number is 0 if there is none.
  Revision Newest() const { return records.empty() ? Revision() : records.front().last; }

  // Returns the records that no other record contains, the newest first.
  std::vector<RevisionSpan> Needed() const;

  // Sorted newest first. Among records that end at the same revision, the longest comes first.
  std::vector<RevisionSpan> records;
  // Sorted in ascending order, so the last claim has the highest epoch.
  std::vector<OwnerClaim> claims;
  std::vector<std::string> challenges;
};

}  // namespace tensorkeep::server
