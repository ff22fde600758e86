#include "server/app/server.h"

#include <malloc.h>

#include <algorithm>
#include <functional>

#include <spdlog/spdlog.h>

#include "core/stop.h"
#include "server/checkpoints/integrity/scrub.h"
#include "server/checkpoints/lifecycle/trash.h"
#include "server/checkpoints/lifecycle/upkeep.h"
#include "server/checkpoints/state/job_lease.h"
#include "server/rpc/log.h"

namespace tensorkeep::server {
namespace {

using Job = std::function<Status(const std::stop_token&)>;

std::jthread Every(std::chrono::seconds period, const char* what, Job job) {
  return std::jthread([=, job = std::move(job)](const std::stop_token& stop) {
    Status last;
    while (SleepFor(period, stop).ok()) {
      const Status status = job(stop);
      // A lasting fault is logged once.
      if (!status.ok() && status != last) spdlog::error("{}: {}", what, MessageOf(status));
      last = status;
    }
  });
}

}  // namespace

Server::Server(Storage storage, const Settings& settings)
    : storage_(std::move(storage)),
      store_(*storage_.catalog, *storage_.objects, settings, LogAudit) {}

Server::~Server() {
  jobs_.clear();
  ready_ = false;
}

StatusOr<std::unique_ptr<Server>> Server::Start(Storage storage, const Config& config) {
  Settings settings = config.store;
  settings.shared |= storage.shared;
  std::unique_ptr<Server> server(new Server(std::move(storage), settings));
  TK_RETURN_IF_ERROR(Recover(server->store_));
  TK_RETURN_IF_ERROR(server->Listen(config));
  server->StartJobs();
  return server;
}

Status Server::Listen(const Config& config) {
  const auto authenticate = std::bind_front(Authenticate, std::ref(store_), std::ref(access_cache_),
                                            config.admin_token_sha256);
  const auto on_finished = [this](const FinishedCall& call) {
    readiness_.NoteOutcome(call.status);
    metrics_.CountCall(call.method, call.status, call.seconds, call.received_bytes,
                       call.sent_bytes);
    // A call's thread does nothing else.
    metrics_.CountCatalogCost(call.method, Catalog::TakeCostOfThread());
  };
  TK_ASSIGN_OR_RETURN(rpc_, RpcServer::Start(config.rpc, CheckpointHandlers(store_, access_cache_),
                                             {authenticate, on_finished}));
  if (config.http.empty()) return OkStatus();

  const WebOptions options = {
      .listen = config.http,
      .tls = config.rpc.tls,
      .loopback_hosts_only = config.admin_token_sha256.empty() && !config.insecure,
      .authenticate = authenticate,
      .is_ready = [this] { return ready_.load(); }};
  TK_ASSIGN_OR_RETURN(web_, WebServer::Start(options, store_, metrics_));
  spdlog::info("the page and the metrics are at {}", web_->url());
  return OkStatus();
}

void Server::StartJobs() {
  using std::chrono_literals::operator""s;
  jobs_.push_back(Every(0s, "collection", [this](const std::stop_token& stop) {
    store_.WaitForGarbage(1s, stop);
    return stop.stop_requested() ? OkStatus() : Expire();
  }));
  jobs_.push_back(Every(1s, "clock", [this](const auto&) { return WatchClock(store_); }));
  jobs_.push_back(Every(1s, "trash", [this](const auto&) { return TendTrash(store_); }));
  jobs_.push_back(Every(kRetentionPeriod, "retention", [this](const auto&) -> Status {
    TK_ASSIGN_OR_RETURN(const bool mine, IsMyRound(store_, "retention", kRetentionPeriod - 1s));
    return mine ? ApplyAllPolicies(store_) : OkStatus();
  }));
  jobs_.push_back(Every(std::clamp(store_.settings().scrub_every, 1s, 60s), "scrub",
                        std::bind_front(&Server::Scrub, this)));
  jobs_.push_back(Every(1s, "watchdog", [this](const auto&) {
    rpc_->CancelStalledCalls();
    return OkStatus();
  }));
  jobs_.push_back(Every(1s, "not ready", [this](const auto&) {
    Status probed = readiness_.Probe();
    ready_ = probed.ok();
    rpc_->SetReady(probed.ok());
    return probed;
  }));
}

// Nobody can renew a lease while the catalog, or every server, is down. So where leases do not
// start anew with a server, it ends none until it has been in touch for the length of one.
Status Server::Expire() {
  const auto now = std::chrono::steady_clock::now();
  const bool too_soon = store_.settings().shared && now - in_touch_since_ < store_.settings().lease;
  Status status = too_soon ? CollectUnderLease(store_) : ExpireLeases(store_);
  if (absl::IsUnavailable(status)) in_touch_since_ = std::chrono::steady_clock::now();
  return status;
}

Status Server::Scrub(const std::stop_token& stop) {
  const auto pause = [&](std::chrono::duration<double> time) {
    return SleepFor(std::chrono::ceil<std::chrono::milliseconds>(time), stop);
  };
  const auto report = [this](const CheckpointRow& row) {
    metrics_.CountScrub(row.damaged());
    if (row.damaged()) {
      spdlog::error("scrub: {} is damaged: {}", row.name(), row.damage);
    } else {
      spdlog::debug("scrub: {} is sound", row.name());
    }
  };
  return Scrubber{store_, pause, report}.Run();
}

void KeepFreedMemory() {
  mallopt(M_MMAP_THRESHOLD, 2 * kMiB);
  mallopt(M_TRIM_THRESHOLD, 32 * kMiB);
}

}  // namespace tensorkeep::server
