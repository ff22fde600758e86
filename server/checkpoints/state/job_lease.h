// Sharing work between servers, with no leader: whoever comes first takes the turn for it, and one
// that dies loses its turn as it would a lease. A store's only server always has the turn.
#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "server/checkpoints/state/store.h"

namespace tensorkeep::server {

// While any server has a turn at this, none deletes an object.
inline constexpr const char* kBackupJob = "backup";

// For one thread, outside any transaction.
class Turn {
 public:
  // Null if another server has it.
  static StatusOr<std::unique_ptr<Turn>> Take(Store& store, const std::string& job,
                                              const std::string& subject = "");

  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn();

  // To be called often; it is cheap. UNAVAILABLE if the turn has run out.
  Status Keep();

 private:
  explicit Turn(Store& store) : store_(store) {}

  Store& store_;
  const Hash id_ = RandomHash();
  bool in_catalog_ = false;
  std::chrono::steady_clock::time_point kept_at_ = std::chrono::steady_clock::now();
};

// Of the servers that ask, one in each period is told yes.
StatusOr<bool> IsMyRound(Store& store, const std::string& job, std::chrono::milliseconds period);

}  // namespace tensorkeep::server
