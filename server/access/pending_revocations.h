// The tokens that this server has revoked, but whose revocation has not reached the journal. If the
// catalog goes back in time meanwhile, only this set remembers them.
#pragma once

#include <mutex>
#include <set>
#include <string>

namespace tensorkeep::server {

// Holds the tokens' ids. Safe to use from several threads.
class PendingRevocations {
 public:
  void Add(const std::string& id) {
    const std::scoped_lock lock(mutex_);
    ids_.insert(id);
  }

  void Remove(const std::string& id) {
    const std::scoped_lock lock(mutex_);
    ids_.erase(id);
  }

  std::set<std::string> All() const {
    const std::scoped_lock lock(mutex_);
    return ids_;
  }

 private:
  mutable std::mutex mutex_;
  std::set<std::string> ids_;
};

}  // namespace tensorkeep::server
