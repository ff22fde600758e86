#include "server/app/server.h"

#include <malloc.h>

#include <algorithm>
#include <functional>

#include <spdlog/spdlog.h>

#include "core/stop.h"
#include "core/text.h"
#include "server/checkpoints/scrub.h"
#include "server/checkpoints/upkeep.h"

namespace tensorkeep::server {
namespace {

using Job = std::function<Status(const std::stop_token&)>;

std::jthread Every(std::chrono::seconds period, const char* what, Job job) {
  return std::jthread([=, job = std::move(job)](const std::stop_token& stop) {
    Status last;
    while (SleepFor(period, stop).ok()) {
      const Status status = job(stop);
      // A lasting fault is logged once.
      if (!status.ok() && status != last)
        spdlog::error("{}: {}", what, Printable(MessageOf(status)));
      last = status;
    }
  });
}

Status Scrub(Store& store, const std::stop_token& stop) {
  const auto pause = [&](std::chrono::duration<double> time) {
    return SleepFor(std::chrono::ceil<std::chrono::milliseconds>(time), stop);
  };
  const auto log = [](const CheckpointRow& row) {
    if (row.damaged()) {
      spdlog::error("scrub: {} is damaged: {}", row.name(), Printable(row.damage));
    } else {
      spdlog::debug("scrub: {} is sound", row.name());
    }
  };
  return Scrubber{store, pause, log}.Run();
}

}  // namespace

Server::Server(DataFolder folder, const Settings& settings)
    : folder_(std::move(folder)), store_{*folder_.catalog, *folder_.objects, settings} {}

StatusOr<std::unique_ptr<Server>> Server::Start(DataFolder folder, const Settings& settings,
                                                const RpcOptions& options) {
  using std::chrono_literals::operator""s;
  std::unique_ptr<Server> server(new Server(std::move(folder), settings));
  Store& store = server->store_;
  TK_RETURN_IF_ERROR(Recover(store));
  TK_ASSIGN_OR_RETURN(server->rpc_, RpcServer::Start(options, CheckpointHandlers(store)));

  server->jobs_.push_back(
      Every(1s, "collection", [&store](const auto&) { return ExpireLeases(store); }));
  server->jobs_.push_back(
      Every(30s, "retention", [&store](const auto&) { return ApplyAllPolicies(store); }));
  server->jobs_.push_back(Every(std::clamp(settings.scrub_every, 1s, 60s), "scrub",
                                std::bind_front(Scrub, std::ref(store))));
  server->jobs_.push_back(Every(1s, "watchdog", [&rpc = *server->rpc_](const auto&) {
    rpc.CancelStalledCalls();
    return OkStatus();
  }));
  return server;
}

void KeepFreedMemory() {
  mallopt(M_MMAP_THRESHOLD, 2 * kMiB);
  mallopt(M_TRIM_THRESHOLD, 32 * kMiB);
}

}  // namespace tensorkeep::server
