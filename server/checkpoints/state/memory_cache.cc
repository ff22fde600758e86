#include "server/checkpoints/state/memory_cache.h"

namespace tensorkeep::server {

StatusOr<std::shared_ptr<const void>> MemoryCache::GetUntyped(
    const std::string& key, Cost cost, absl::FunctionRef<StatusOr<Sized>()> load) {
  const std::shared_ptr<Entry> entry = Touch(key, cost);
  const std::scoped_lock lock(entry->loading);
  if (entry->value) return entry->value;
  StatusOr<Sized> loaded = load();
  Settle(*entry, loaded.ok() ? std::optional(loaded->bytes) : std::nullopt);
  TK_RETURN_IF_ERROR(loaded.status());
  return entry->value = std::move(loaded->value);
}

std::shared_ptr<MemoryCache::Entry> MemoryCache::Touch(const std::string& key, Cost cost) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = by_key_.find(key); found != by_key_.end()) {
    entries_.splice(entries_.begin(), entries_, found->second);
  } else {
    entries_.push_front(std::make_shared<Entry>(key, cost));
    by_key_.emplace(key, entries_.begin());
    costly_count_ += cost == Cost::kCostly ? 1 : 0;
  }
  entries_.front()->used_at = Clock::now();
  return entries_.front();
}

void MemoryCache::Settle(Entry& entry, std::optional<uint64_t> bytes) {
  constexpr uint64_t kBookkeepingBytes = 400;
  constexpr size_t kCostlyKept = 2;
  Entries dropped;
  const std::scoped_lock lock(mutex_);
  const auto found = by_key_.find(entry.key);
  if (found == by_key_.end() || found->second->get() != &entry) return;
  if (!bytes) return Drop(found->second, dropped);
  entry.bytes = *bytes + kBookkeepingBytes;
  bytes_ += entry.bytes;

  for (auto end = entries_.end(); bytes_ > budget_bytes_ && end != entries_.begin();) {
    const auto oldest = std::prev(end);
    const bool is_kept = (*oldest)->cost == Cost::kCostly && costly_count_ <= kCostlyKept;
    if (is_kept || (*oldest)->bytes == 0) {
      end = oldest;
    } else {
      Drop(oldest, dropped);
    }
  }
}

void MemoryCache::Drop(Entries::iterator entry, Entries& dropped) {
  bytes_ -= (*entry)->bytes;
  costly_count_ -= (*entry)->cost == Cost::kCostly ? 1 : 0;
  by_key_.erase((*entry)->key);
  dropped.splice(dropped.end(), entries_, entry);
}

void MemoryCache::Forget(const std::string& key) {
  Entries dropped;
  const std::scoped_lock lock(mutex_);
  if (const auto found = by_key_.find(key); found != by_key_.end()) Drop(found->second, dropped);
}

void MemoryCache::DropIdle() {
  const Clock::time_point idle_since = Clock::now() - std::chrono::minutes(10);
  Entries dropped;
  const std::scoped_lock lock(mutex_);
  while (!entries_.empty() && entries_.back()->used_at < idle_since)
    Drop(std::prev(entries_.end()), dropped);
}

uint64_t MemoryCache::bytes() const {
  const std::scoped_lock lock(mutex_);
  return bytes_;
}

}  // namespace tensorkeep::server
