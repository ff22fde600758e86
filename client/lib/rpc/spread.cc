#include "client/lib/rpc/spread.h"

#include <algorithm>
#include <mutex>

#include "core/base/hash.h"
#include "core/wire/busy.h"

namespace tensorkeep {
namespace {

using Clock = std::chrono::steady_clock;

class LoadBalancer final : public Transport {
 public:
  explicit LoadBalancer(std::vector<std::unique_ptr<Transport>> servers)
      : servers_(std::move(servers)), avoid_until_(servers_.size()) {}

  // Only the server that takes the short calls has been measured.
  int stream_factor() const override {
    const std::scoped_lock lock(mutex_);
    return servers_[control_]->stream_factor();
  }

  Status Call(const google::protobuf::Descriptor& request, const CallOptions& options,
              absl::FunctionRef<Status(wire::Stream&)> body) override {
    const size_t server = Choose(options.bulk);
    const Clock::time_point start = Clock::now();
    Status status = servers_[server]->Call(request, options, body);
    if (absl::IsDeadlineExceeded(status) ||
        (absl::IsUnavailable(status) && !wire::IsBusy(status))) {
      // Avoid the server for longer the longer it took to fail, since retrying it costs that much.
      const Clock::time_point now = Clock::now();
      const std::scoped_lock lock(mutex_);
      avoid_until_[server] =
          now + std::clamp<Clock::duration>(10 * (now - start), std::chrono::seconds(2),
                                            std::chrono::minutes(2));
    }
    return status;
  }

 private:
  size_t Choose(bool bulk) {
    const std::scoped_lock lock(mutex_);
    size_t& place = bulk ? last_bulk_ : control_;
    const size_t first = bulk ? place + 1 : place;
    for (size_t i = first; i < first + servers_.size(); ++i) {
      if (avoid_until_[i % servers_.size()] <= Clock::now()) return place = i % servers_.size();
    }
    return place = (place + 1) % servers_.size();
  }

  const std::vector<std::unique_ptr<Transport>> servers_;
  mutable std::mutex mutex_;
  std::vector<Clock::time_point> avoid_until_;
  // The first server is chosen at random, so that a job's ranks do not all start at the same one.
  size_t control_ = RandomHash().low % servers_.size();
  size_t last_bulk_ = control_;
};

}  // namespace

std::unique_ptr<Transport> SpreadOver(std::vector<std::unique_ptr<Transport>> servers) {
  return std::make_unique<LoadBalancer>(std::move(servers));
}

}  // namespace tensorkeep
