#include "server/objects/s3/keys/renewing_keys.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace tensorkeep::server {
namespace {

class RenewingKeys final : public KeySource {
 public:
  RenewingKeys(Os& os, std::string origin, FetchKeys fetch)
      : os_(os), origin_(std::move(origin)), fetch_(std::move(fetch)) {}

  StatusOr<S3Keys> Get() override {
    std::unique_lock lock(mutex_);
    const int64_t now_ms = os_.NowUnixMs();
    const bool is_valid = keys_ && now_ms < keys_->expires_unix_ms.value_or(INT64_MAX);
    const bool must_wait = !is_valid && failure_.ok();
    if (!fetching_ && (must_wait || now_ms >= next_fetch_ms_)) {
      fetching_ = true;
      fetcher_ = std::jthread([this](const std::stop_token& stop) { Keep(fetch_(stop)); });
    }
    if (must_wait) fetched_.wait(lock, [this] { return !fetching_; });
    if (is_valid || failure_.ok()) return *keys_;
    return failure_;
  }

  void NoteRejected() override {
    const std::scoped_lock lock(mutex_);
    if (failure_.ok()) next_fetch_ms_ = std::min(next_fetch_ms_, fetched_ms_ + kLongestPauseMs);
  }

 private:
  static constexpr int64_t kLeadMs = 15 * 60 * 1000;
  // These bound the backoff between fetches while the issuer fails, or while its keys are rejected.
  static constexpr int64_t kShortestPauseMs = 1000;
  static constexpr int64_t kLongestPauseMs = 10'000;

  void Keep(StatusOr<S3Keys> keys) {
    const std::scoped_lock lock(mutex_);
    fetched_ms_ = os_.NowUnixMs();
    if (keys.ok() && keys->expires_unix_ms.value_or(INT64_MAX) <= fetched_ms_)
      keys = Invalid("the keys have already expired; check this server's clock");
    failure_ = Annotate(keys.status(), origin_);
    if (keys.ok()) {
      const int64_t life_ms = keys->expires_unix_ms.value_or(INT64_MAX) - fetched_ms_;
      next_fetch_ms_ = fetched_ms_ + std::max({life_ms - kLeadMs, life_ms / 2, kShortestPauseMs});
      pause_ms_ = kShortestPauseMs;
      keys_ = *std::move(keys);
    } else {
      next_fetch_ms_ = fetched_ms_ + pause_ms_;
      pause_ms_ = std::min(2 * pause_ms_, kLongestPauseMs);
    }
    fetching_ = false;
    fetched_.notify_all();
  }

  Os& os_;
  const std::string origin_;
  const FetchKeys fetch_;

  std::mutex mutex_;
  std::condition_variable fetched_;
  std::optional<S3Keys> keys_;
  Status failure_;  // The result of the last fetch.
  int64_t fetched_ms_ = 0;
  int64_t next_fetch_ms_ = 0;
  int64_t pause_ms_ = kShortestPauseMs;
  bool fetching_ = false;
  // Declared last, so that it is stopped and joined before the other members are destroyed.
  std::jthread fetcher_;
};

}  // namespace

std::unique_ptr<KeySource> RenewKeysWith(Os& os, std::string origin, FetchKeys fetch) {
  return std::make_unique<RenewingKeys>(os, std::move(origin), std::move(fetch));
}

}  // namespace tensorkeep::server
