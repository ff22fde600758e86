#include "server/checkpoints/state/job_lease.h"

#include "server/catalog/tables/job_leases.h"

namespace tensorkeep::server {

StatusOr<std::unique_ptr<JobLease>> JobLease::Take(Store& store, const std::string& job,
                                                   const std::string& subject) {
  std::unique_ptr<JobLease> lease(new JobLease(store));
  if (!store.settings().shared) return lease;
  TK_ASSIGN_OR_RETURN(lease->in_catalog_, store.catalog().Write([&](Transaction& tx) {
    return TakeJobLease(tx, job, subject, lease->id_, store.NewLeaseEnd(tx));
  }));
  if (!lease->in_catalog_) lease.reset();
  return lease;
}

JobLease::~JobLease() {
  if (in_catalog_)
    store_.catalog().Write([this](Transaction& tx) { EndJobLease(tx, id_); }).IgnoreError();
}

Status JobLease::KeepAlive() {
  const auto now = std::chrono::steady_clock::now();
  if (!in_catalog_ || 5 * (now - kept_at_) < store_.settings().lease) return OkStatus();
  TK_ASSIGN_OR_RETURN(const bool kept, store_.catalog().Write([this](Transaction& tx) {
    return ExtendJobLease(tx, id_, store_.NewLeaseEnd(tx));
  }));
  if (!kept) return Error(StatusCode::kUnavailable, "the work stood still for longer than a lease");
  kept_at_ = now;
  return OkStatus();
}

StatusOr<bool> TakePeriodicJob(Store& store, const std::string& job,
                               std::chrono::milliseconds period) {
  if (!store.settings().shared) return true;
  return store.catalog().Write([&](Transaction& tx) {
    return TakeJobLease(tx, job, "", RandomHash(), tx.now_ms() + period.count());
  });
}

}  // namespace tensorkeep::server
