// Sharing background work between servers, with no leader: the first to ask for a job's lease does
// that job, and one that dies loses the lease when it runs out. A store's only server always gets
// it.
#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "server/checkpoints/state/store.h"

namespace tensorkeep::server {

// While any server holds a lease on this job, none deletes an object.
inline constexpr const char* kBackupJob = "backup";

// For one thread, outside any transaction.
class JobLease {
 public:
  // Null if another server has it.
  static StatusOr<std::unique_ptr<JobLease>> Take(Store& store, const std::string& job,
                                                  const std::string& subject = "");

  JobLease(const JobLease&) = delete;
  JobLease& operator=(const JobLease&) = delete;
  ~JobLease();

  // To be called often; it is cheap. UNAVAILABLE if the lease has run out.
  Status Keep();

 private:
  explicit JobLease(Store& store) : store_(store) {}

  Store& store_;
  const Hash id_ = RandomHash();
  bool in_catalog_ = false;
  std::chrono::steady_clock::time_point kept_at_ = std::chrono::steady_clock::now();
};

// Of the servers that ask, one in each period is told yes.
StatusOr<bool> IsMyRound(Store& store, const std::string& job, std::chrono::milliseconds period);

}  // namespace tensorkeep::server
