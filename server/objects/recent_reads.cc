#include "server/objects/recent_reads.h"

#include <absl/hash/hash.h>

namespace tensorkeep::server {

bool RecentReads::Note(std::string_view object, uint64_t offset, int64_t now_unix_ms) {
  constexpr uint64_t kMinuteMask = (1 << 24) - 1;
  constexpr uint64_t kRecentMinutes = 10;
  const uint64_t hash = absl::HashOf(object, offset);
  const uint64_t entry = (hash & ~kMinuteMask) | (now_unix_ms / 60'000 & kMinuteMask);
  const uint64_t former =
      entries_[hash % entries_.size()].exchange(entry, std::memory_order_relaxed);
  // The difference is this small only if the hashes are equal.
  return entry - former <= kRecentMinutes;
}

}  // namespace tensorkeep::server
