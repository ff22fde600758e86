#include "server/app/server.h"

#include <malloc.h>

#include <condition_variable>
#include <functional>

#include <spdlog/spdlog.h>

#include "core/text.h"
#include "server/checkpoints/upkeep.h"

namespace tensorkeep::server {
namespace {

std::jthread Every(std::chrono::seconds period, const char* what, std::function<Status()> job) {
  return std::jthread([=, job = std::move(job)](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any sleeper;
    Status last;
    while (!sleeper.wait_for(lock, stop, period, [&] { return stop.stop_requested(); })) {
      const Status status = job();
      // A lasting fault is logged once.
      if (!status.ok() && status != last)
        spdlog::error("{}: {}", what, Printable(MessageOf(status)));
      last = status;
    }
  });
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

  server->jobs_.push_back(Every(1s, "collection", [&store] { return ExpireLeases(store); }));
  server->jobs_.push_back(Every(30s, "retention", [&store] { return ApplyAllPolicies(store); }));
  server->jobs_.push_back(Every(1s, "watchdog", [&rpc = *server->rpc_] {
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
