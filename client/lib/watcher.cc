#include "client/lib/watcher.h"

#include <algorithm>
#include <utility>

#include "client/lib/rpc/connection.h"
#include "client/lib/rpc/lease_keeper.h"
#include "core/base/hash.h"
#include "core/base/stop.h"
#include "tensorkeep/v1/read.pb.h"

namespace tensorkeep {

Watcher::Watcher(std::shared_ptr<Connection> connection, const std::string& run,
                 const WatchOptions& options)
    : connection_(std::move(connection)) {
  request_.set_name(run);
  request_.set_key(RandomHash().Hex());
  request_.set_cursor(options.after);
  request_.set_existing(options.existing);
}

Watcher::~Watcher() {
  if (lease_id_.empty()) return;
  lease_keeper_ = {};
  v1::CloseRequest request;
  request.set_lease_id(lease_id_);
  connection_->CallBestEffort(request).IgnoreError();
}

Status Watcher::Poll(const std::stop_token& stop) {
  TK_ASSIGN_OR_RETURN(v1::WatchResponse response,
                      connection_->Ask<v1::WatchResponse>(request_, stop));
  request_.set_cursor(response.cursor());
  // The call may have begun the lease anew, after it ran out and its keeper gave up.
  if (lease_id_.empty() || response.has_checkpoint())
    lease_keeper_ = KeepLease(connection_, response.lease_id(), response.lease_seconds());
  lease_id_ = response.lease_id();
  if (response.has_checkpoint()) ready_ = std::move(response);
  return OkStatus();
}

StatusOr<std::optional<v1::WatchResponse>> Watcher::Next(
    std::optional<std::chrono::milliseconds> timeout, const std::stop_token& stop) {
  using std::chrono::milliseconds;
  constexpr milliseconds kPollPeriod(200);
  const auto start = std::chrono::steady_clock::now();
  while (!ready_) {
    TK_RETURN_IF_ERROR(Poll(stop));
    const auto waited = duration_cast<milliseconds>(std::chrono::steady_clock::now() - start);
    const milliseconds left = timeout ? *timeout - waited : kPollPeriod;
    if (ready_ || left.count() <= 0) break;
    TK_RETURN_IF_ERROR(SleepFor(std::min(left, kPollPeriod), stop));
  }
  return std::exchange(ready_, std::nullopt);
}

}  // namespace tensorkeep
