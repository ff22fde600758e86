// Shares background work between servers without a leader. The first server to take a job's lease
// does that job, and the lease expires if that server dies. A store's only server always gets the
// lease.
#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "server/checkpoints/state/store.h"

namespace tensorkeep::server {

// While any server holds a lease on this job, none deletes an object.
inline constexpr const char* kBackupJob = "backup";

// Holds a job's lease until it is destroyed. Use it outside any transaction. Not thread-safe.
class JobLease {
 public:
  // Returns null if another server holds the lease.
  static StatusOr<std::unique_ptr<JobLease>> Take(Store& store, const std::string& job,
                                                  const std::string& subject = "");

  JobLease(const JobLease&) = delete;
  JobLease& operator=(const JobLease&) = delete;
  ~JobLease();

  // Renews the lease when that is due. It is cheap, and should be called often. Returns UNAVAILABLE
  // if the lease has expired.
  Status KeepAlive();

 private:
  explicit JobLease(Store& store) : store_(store) {}

  Store& store_;
  const Hash id_ = RandomHash();
  bool in_catalog_ = false;
  std::chrono::steady_clock::time_point kept_at_ = std::chrono::steady_clock::now();
};

// Returns true to at most one server in each period, which should then run the job.
StatusOr<bool> TakePeriodicJob(Store& store, const std::string& job,
                               std::chrono::milliseconds period);

}  // namespace tensorkeep::server
