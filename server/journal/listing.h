// What the names of the journal's objects tell, without reading any of them.
#pragma once

#include <cstdint>
#include <vector>

#include "server/journal/ownership.h"
#include "server/journal/record.h"

namespace tensorkeep::server {

struct JournalListing {
  // Passes over names that are not the journal's.
  static StatusOr<JournalListing> Of(ObjectStore& folder);

  // The highest revision up to which the records tell everything: from a snapshot on, with no gap.
  // Zero if two records have different revisions of one number, since one of them is then wrong.
  uint64_t Reach() const;

  // The last revision of the newest record. Its number is 0 if there is none.
  Revision Newest() const { return records.empty() ? Revision() : records.front().last; }

  // The records that no other contains, in the same order.
  std::vector<Span> Needed() const;

  // The newest first and, of those that end together, the longest.
  std::vector<Span> records;
  // Sorted.
  std::vector<Claim> claims;
  std::vector<std::string> challenges;
};

}  // namespace tensorkeep::server
