// Tokens that this server has revoked, and of which the store has not learned yet. If the catalog
// goes back in time meanwhile, only this remembers them.
#pragma once

#include <mutex>
#include <set>
#include <string>

namespace tensorkeep::server {

// By the tokens' ids. Safe to use from several threads.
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
