#include "server/journal/listing.h"

#include <algorithm>

namespace tensorkeep::server {

StatusOr<JournalListing> JournalListing::Of(ObjectStore& folder) {
  TK_ASSIGN_OR_RETURN(const std::vector<std::string> names, folder.List());
  JournalListing listing;
  for (const std::string& name : names) {
    if (const std::optional<RevisionSpan> span = RevisionSpan::OfObject(name))
      listing.records.push_back(*span);
    if (const std::optional<OwnerClaim> claim = OwnerClaim::OfObject(name))
      listing.claims.push_back(*claim);
    if (name.ends_with(kChallengeEnding)) listing.challenges.push_back(name);
  }
  std::ranges::stable_sort(listing.records, std::greater(),
                           [](const RevisionSpan& span) { return span.last.number; });
  std::ranges::sort(listing.claims);
  return listing;
}

uint64_t JournalListing::CompleteThrough() const {
  const auto are_rivals = [](const RevisionSpan& a, const RevisionSpan& b) {
    return a.last.number == b.last.number && a.last != b.last;
  };
  if (std::ranges::adjacent_find(records, are_rivals) != records.end()) return 0;
  uint64_t reach = 0;
  for (size_t i = records.size(); i-- > 0;) {
    if (records[i].since <= reach) reach = records[i].last.number;
  }
  return reach;
}

std::vector<RevisionSpan> JournalListing::Needed() const {
  std::vector<RevisionSpan> needed;
  for (const RevisionSpan& span : records) {
    if (needed.empty() || !needed.back().Contains(span)) needed.push_back(span);
  }
  return needed;
}

}  // namespace tensorkeep::server
