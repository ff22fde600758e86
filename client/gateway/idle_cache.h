// A cache that drops what nobody has used for a minute.
#pragma once

#include <algorithm>
#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include <absl/functional/function_ref.h>

#include "core/base/stop.h"

namespace tensorkeep {

// A value counts as used for as long as a caller holds it. Safe to use from several threads.
template <typename Value>
class IdleCache {
 public:
  using Shared = std::shared_ptr<const Value>;

  // Returns the key's value, and calls `make` if there is none. Callers with the same key wait for
  // one another. Errors are not cached.
  StatusOr<Shared> Get(const std::string& key, absl::FunctionRef<StatusOr<Shared>()> make) {
    const std::shared_ptr<Slot> slot = SlotOf(key);
    const std::scoped_lock making(slot->mutex);
    if (!slot->value) {
      StatusOr<Shared> made = make();
      if (!made.ok()) return made;
      slot->value = *std::move(made);
    }
    return Shared(slot, slot->value.get());
  }

  // Those who hold the key's value keep it.
  void Forget(const std::string& key) {
    std::unique_lock lock(mutex_);
    const auto forgotten = slots_.extract(key);
    lock.unlock();
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::minutes kIdleTime{1};
  static constexpr size_t kMostIdle = 64;

  struct Slot {
    std::mutex mutex;
    Shared value;
    // Guarded by the cache's mutex.
    Clock::time_point used;
  };

  std::shared_ptr<Slot> SlotOf(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<Slot>& slot = slots_[key];
    if (!slot) slot = std::make_shared<Slot>();
    slot->used = Clock::now();
    return slot;
  }

  // Returns the dropped slots, so that their values are destroyed outside the lock.
  std::vector<std::shared_ptr<Slot>> Sweep() {
    const std::scoped_lock lock(mutex_);
    const Clock::time_point now = Clock::now();
    std::multimap<Clock::time_point, std::string> idle;
    for (const auto& [key, slot] : slots_) {
      if (slot.use_count() > 1) {
        slot->used = now;
      } else {
        const std::scoped_lock reading(slot->mutex);
        idle.emplace(slot->value ? slot->used : Clock::time_point::min(), key);
      }
    }
    std::vector<std::shared_ptr<Slot>> dropped;
    for (const auto& [used, key] : idle) {
      if (used > now - kIdleTime && idle.size() - dropped.size() <= kMostIdle) break;
      dropped.push_back(std::move(slots_.extract(key).mapped()));
    }
    return dropped;
  }

  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Slot>> slots_;
  std::jthread sweeper_{[this](const std::stop_token& stop) {
    while (SleepFor(std::chrono::seconds(1), stop).ok()) Sweep();
  }};
};

}  // namespace tensorkeep
