#include "client/lib/rpc/bulk_channels.h"

#include <algorithm>

namespace tensorkeep {

BulkChannels::Channel BulkChannels::Take(size_t most) {
  const std::scoped_lock lock(mutex_);
  if (Clock::now() < crowded_until_) most = 1;
  auto chosen = std::ranges::min_element(entries_, {}, &Entry::call_count);
  if (entries_.empty() || (chosen->call_count > 0 && entries_.size() < most))
    chosen = entries_.insert(entries_.end(), {create_()});
  ++chosen->call_count;
  return chosen->channel;
}

void BulkChannels::Return(const Channel& channel, Outcome outcome) {
  // Longer than a call waits in the server's queue.
  constexpr std::chrono::seconds kCrowdedFor(15);
  const std::scoped_lock lock(mutex_);
  if (outcome == Outcome::kRefusedAsBusy) crowded_until_ = Clock::now() + kCrowdedFor;
  const auto entry = std::ranges::find(entries_, channel, &Entry::channel);
  if (entry == entries_.end()) return;
  --entry->call_count;
  entry->has_sent_data |= outcome == Outcome::kSentData;
  const bool is_a_burden =
      Clock::now() < crowded_until_ && (entry->has_sent_data || entries_.size() > 1);
  // Behind a load balancer, a new connection may reach a server that is ready. Any other calls keep
  // the old one open until they end.
  if (is_a_burden || outcome == Outcome::kRefusedAsNotReady) entries_.erase(entry);
}

}  // namespace tensorkeep
