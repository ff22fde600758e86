// What a server remembers about the checkpoints in use: their layouts, their segments' indexes,
// and the differences between them that readers have asked for.
#pragma once

#include <chrono>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>

#include <absl/functional/function_ref.h>

#include "core/base/status.h"

namespace tensorkeep::server {

// Values that never change, within one budget of memory. Those that were least recently used go
// first, and any that has been idle for ten minutes. Safe to use from several threads.
class MemoryCache {
 public:
  // The two costly values that were used last stay even if they exceed the budget, since otherwise
  // each call of a very large job would load one anew.
  enum class Cost : uint8_t { kOrdinary, kCostly };

  explicit MemoryCache(uint64_t budget_bytes) : budget_bytes_(budget_bytes) {}

  // Returns the value for the key, and calls `load` if there is none. If many threads want the same
  // one at once, only one loads it. Errors are not cached. T must have a method MemoryBytes, and a
  // key must always be used with the same T.
  template <typename T, typename Load>
  StatusOr<std::shared_ptr<const T>> Get(const std::string& key, Load load,
                                         Cost cost = Cost::kOrdinary) {
    TK_ASSIGN_OR_RETURN(const auto value, GetUntyped(key, cost, [&]() -> StatusOr<Sized> {
                          StatusOr<std::shared_ptr<const T>> loaded = load();
                          TK_RETURN_IF_ERROR(loaded.status());
                          return Sized{*loaded, (*loaded)->MemoryBytes()};
                        }));
    return std::static_pointer_cast<const T>(value);
  }

  void Forget(const std::string& key);
  // Call this now and then, so that an idle server gives its memory back.
  void DropIdle();

  uint64_t bytes() const;

 private:
  using Clock = std::chrono::steady_clock;

  struct Sized {
    std::shared_ptr<const void> value;
    uint64_t bytes;
  };

  struct Entry {
    std::string key;
    Cost cost;
    Clock::time_point used_at;
    // Zero until the value is loaded.
    uint64_t bytes = 0;
    std::mutex loading;
    std::shared_ptr<const void> value;
  };
  using Entries = std::list<std::shared_ptr<Entry>>;

  StatusOr<std::shared_ptr<const void>> GetUntyped(const std::string& key, Cost cost,
                                                   absl::FunctionRef<StatusOr<Sized>()> load);
  std::shared_ptr<Entry> Touch(const std::string& key, Cost cost);
  // Accounts for an entry that has been loaded, or removes it if there is no size.
  void Settle(Entry& entry, std::optional<uint64_t> bytes);
  // Moves the entry to `dropped`, which the caller destroys after it has released the mutex.
  void Drop(Entries::iterator entry, Entries& dropped);

  const uint64_t budget_bytes_;
  mutable std::mutex mutex_;
  Entries entries_;  // The most recently used comes first.
  std::unordered_map<std::string, Entries::iterator> by_key_;
  uint64_t bytes_ = 0;
  size_t costly_count_ = 0;
};

}  // namespace tensorkeep::server
