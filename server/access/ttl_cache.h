// Caches catalog lookups for a limited time, so that not every call needs a query.
#pragma once

#include <chrono>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>

#include <absl/functional/function_ref.h>

#include "core/base/status.h"

namespace tensorkeep::server {

// Safe to use from several threads. Misses are not cached.
template <typename Value>
class TtlCache {
 public:
  using Answer = StatusOr<std::optional<Value>>;

  explicit TtlCache(std::chrono::seconds lifetime) : lifetime_(lifetime) {}

  Answer Get(const std::string& key, absl::FunctionRef<Answer()> ask) {
    constexpr size_t kMostEntries = 4096;
    const Clock::time_point asked_at = Clock::now();
    std::unique_lock lock(mutex_);
    if (const auto found = entries_.find(key);
        found != entries_.end() && asked_at - found->second.asked_at < lifetime_)
      return std::optional(found->second.value);
    lock.unlock();

    TK_ASSIGN_OR_RETURN(std::optional<Value> value, ask());
    lock.lock();
    if (entries_.size() == kMostEntries) entries_.clear();
    if (value && asked_at > forgotten_at_) entries_.insert_or_assign(key, Entry{*value, asked_at});
    return value;
  }

  // Clears the cache. The results of lookups that are in flight are not cached either.
  void ForgetAll() {
    const std::scoped_lock lock(mutex_);
    entries_.clear();
    forgotten_at_ = Clock::now();
  }

 private:
  using Clock = std::chrono::steady_clock;

  struct Entry {
    Value value;
    Clock::time_point asked_at;
  };

  const std::chrono::seconds lifetime_;
  std::mutex mutex_;
  std::unordered_map<std::string, Entry> entries_;
  Clock::time_point forgotten_at_;
};

}  // namespace tensorkeep::server
