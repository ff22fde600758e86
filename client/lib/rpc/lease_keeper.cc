#include "client/lib/rpc/lease_keeper.h"

#include "client/lib/rpc/connection.h"
#include "core/base/stop.h"
#include "tensorkeep/v1/save.pb.h"

namespace tensorkeep {

std::jthread KeepLease(std::shared_ptr<Connection> connection, std::string id,
                       uint32_t lease_seconds, std::chrono::milliseconds longest_period) {
  v1::RenewRequest request;
  request.set_id(std::move(id));
  // Renew five times per lease, so that it survives several failed renewals.
  const auto period = std::min(
      std::chrono::milliseconds(int64_t{200} * std::max(lease_seconds, 1U)), longest_period);
  return std::jthread(
      [connection = std::move(connection), request, period](const std::stop_token& stop) {
        while (SleepFor(period, stop).ok()) {
          const Status status = connection->CallBestEffort(request, stop);
          if (absl::IsNotFound(status) || absl::IsFailedPrecondition(status)) return;
        }
      });
}

}  // namespace tensorkeep
