// A whole server: a store, its calls, its page and its background jobs.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "server/app/config.h"
#include "server/app/pause_detector.h"
#include "server/app/readiness.h"
#include "server/app/storage.h"
#include "server/web/web_server.h"

namespace tensorkeep::server {

// Serves until it is destroyed.
class Server {
 public:
  static StatusOr<std::unique_ptr<Server>> Start(Storage storage, const Config& config);

  // Reports that the server is not ready, and then drains its calls.
  ~Server();

  const std::string& address() const { return rpc_->address(); }
  Store& store() { return store_; }

 private:
  Server(Storage storage, const Settings& settings);

  Status Listen(const Config& config);
  void StartJobs();
  Status Probe();
  void AnnounceReadiness();
  Status Expire();
  Status ScrubJournal();
  Status Scrub(const std::stop_token& stop);

  // The order matters: members may use those declared before them.
  const Storage storage_;
  Store store_;
  AccessCache access_cache_;
  Readiness readiness_{store_};
  std::atomic<bool> ready_ = true;
  std::mutex announcing_;
  Status announced_;
  PauseDetector pauses_;
  Metrics metrics_{store_};
  std::unique_ptr<HttpServer> web_;
  std::unique_ptr<RpcServer> rpc_;
  std::vector<std::jthread> jobs_;
};

}  // namespace tensorkeep::server
