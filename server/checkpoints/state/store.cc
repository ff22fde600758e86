#include "server/checkpoints/state/store.h"

#include <cstdlib>

namespace tensorkeep::server {

int64_t Store::NewLeaseEnd(const Transaction& tx) const {
  return tx.now_ms() + std::chrono::milliseconds(settings_.lease).count();
}

void Store::RenewUpload(Transaction& tx, CheckpointRow& upload) const {
  upload.heard_ms = tx.now_ms();
  upload.lease_until_ms = NewLeaseEnd(tx);
  UpdateCheckpoint(tx, upload, &CheckpointRow::heard_ms, &CheckpointRow::lease_until_ms);
}

int64_t Store::WatchedSinceMs(const Transaction& tx) {
  constexpr int64_t kLongestGapMs = 5000;
  const std::scoped_lock lock(watch_mutex_);
  if (std::abs(tx.now_ms() - watched_until_ms_) > kLongestGapMs) watched_since_ms_ = tx.now_ms();
  watched_until_ms_ = tx.now_ms();
  return watched_since_ms_;
}

void Store::Audit(Transaction& tx, std::string line) const {
  if (audit_log_) tx.AfterCommit([this, line = std::move(line)] { audit_log_(line); });
}

void Store::WakeCollector(Transaction& tx) {
  tx.AfterCommit([this] {
    const std::scoped_lock lock(garbage_mutex_);
    has_garbage_ = true;
    garbage_added_.notify_one();
  });
}

void Store::WaitForGarbage(std::chrono::milliseconds timeout, const std::stop_token& stop) {
  std::unique_lock lock(garbage_mutex_);
  garbage_added_.wait_for(lock, stop, timeout, [this] { return has_garbage_; });
  has_garbage_ = false;
}

}  // namespace tensorkeep::server
