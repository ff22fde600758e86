// Pins protect the objects that this process is writing or copying from the collector.
#pragma once

#include <memory>
#include <mutex>
#include <set>

#include "core/base/hash.h"

namespace tensorkeep::server {

// Safe to use from several threads.
class Pins {
 public:
  // The object stays pinned until its Pin is destroyed or reset.
  using Pin = std::shared_ptr<void>;

  Pin Hold(const Hash& object) {
    const std::scoped_lock lock(mutex_);
    return {nullptr, [this, held = held_.insert(object)](void*) {
              const std::scoped_lock release(mutex_);
              held_.erase(held);
            }};
  }

  bool IsHeld(const Hash& object) const {
    const std::scoped_lock lock(mutex_);
    return held_.contains(object);
  }

 private:
  mutable std::mutex mutex_;
  std::multiset<Hash> held_;
};

}  // namespace tensorkeep::server
