#include "server/app/server.h"

#include <algorithm>
#include <functional>

#include <spdlog/spdlog.h>

#include "core/base/quantity.h"
#include "core/base/stop.h"
#include "core/base/text.h"
#include "server/access/tokens.h"
#include "server/checkpoints/integrity/scrub.h"
#include "server/checkpoints/lifecycle/trash.h"
#include "server/checkpoints/lifecycle/upkeep.h"
#include "server/checkpoints/offline/catch_up.h"
#include "server/checkpoints/save/settle.h"
#include "server/checkpoints/state/job_lease.h"
#include "server/rpc/log.h"
#include "server/rpc/methods.h"

namespace tensorkeep::server {
namespace {

using Job = std::function<Status(const std::stop_token&)>;

std::jthread Every(std::chrono::seconds period, const char* what, Job job) {
  return std::jthread([=, job = std::move(job)](const std::stop_token& stop) {
    Status last;
    while (SleepFor(period, stop).ok()) {
      const Status status = job(stop);
      // An error that persists is logged only once.
      if (!status.ok() && status != last) spdlog::error("{}: {}", what, MessageOf(status));
      last = status;
    }
  });
}

void LogCatchingUp(const Reconciled& reconciled) {
  if (reconciled.was_behind) {
    spdlog::warn("the catalog was out of date, and has caught up from the store; it lacked {}",
                 Counted(reconciled.added_count, "checkpoint"));
  }
  if (reconciled.is_new_owner) spdlog::info("this instance of the catalog now owns the store");
  for (const std::string& what : reconciled.lost_checkpoints) spdlog::error("lost: {}", what);
}

}  // namespace

Server::Server(Storage storage, const Settings& settings)
    : storage_(std::move(storage)),
      store_(*storage_.catalog, *storage_.objects, *storage_.journal, settings, LogAudit),
      // Clients renew five times per lease, so their leases survive a pause shorter than this.
      pauses_(std::max<std::chrono::milliseconds>(std::chrono::milliseconds(settings.lease) / 4,
                                                  std::chrono::milliseconds(500))) {
  // A restart does not extend the leases in a shared catalog, so treat it as a pause.
  if (settings.shared) pauses_.NotePause();
}

Server::~Server() {
  jobs_.clear();
  ready_ = false;
}

StatusOr<std::unique_ptr<Server>> Server::Start(Storage storage, const Config& config) {
  Settings settings = config.store;
  settings.shared |= storage.shared;
  std::unique_ptr<Server> server(new Server(std::move(storage), settings));
  TK_ASSIGN_OR_RETURN(const Reconciled reconciled, StartUp(server->store_));
  LogCatchingUp(reconciled);
  server->ScrubJournal().IgnoreError();
  if (const std::string kept = server->store_.objects().KeepsDeletedBytes(); !kept.empty())
    spdlog::warn("{}", kept);
  TK_RETURN_IF_ERROR(server->Listen(config));
  server->readiness_.SetVerdict(OkStatus());
  server->StartJobs();
  return server;
}

Status Server::Listen(const Config& config) {
  const auto authenticate = std::bind_front(Authenticate, std::ref(store_), std::ref(access_cache_),
                                            config.admin_token_sha256);
  const auto on_finished = [this](const FinishedCall& call) {
    readiness_.NoteOutcome(call.status);
    if (call.method == "Renew" && absl::IsUnavailable(call.status)) pauses_.NotePause();
    metrics_.CountCall(call.method, call.status, call.seconds, call.received_bytes,
                       call.sent_bytes);
    // Each call has its thread to itself, so the thread's cost is the call's.
    metrics_.CountCatalogCost(call.method, Catalog::TakeCostOfThread());
  };
  RpcOptions rpc_options = config.rpc;
  rpc_options.own_user_only = config.admits_own_user_only();
  TK_ASSIGN_OR_RETURN(rpc_, RpcServer::Start(rpc_options, CheckpointMethods(store_, access_cache_),
                                             {authenticate, on_finished}));
  if (config.http.empty()) return OkStatus();

  const WebOptions options = {.listen = config.http,
                              .tls = config.rpc.tls,
                              .own_user_only = config.admits_own_user_only(),
                              .authenticate = authenticate,
                              .is_ready = [this] { return ready_.load(); }};
  TK_ASSIGN_OR_RETURN(web_, StartWebServer(options, store_, metrics_));
  spdlog::info("the page and the metrics are at {}", web_->url());
  return OkStatus();
}

void Server::StartJobs() {
  using std::chrono_literals::operator""s;
  // Background jobs are skipped while the catalog is out of date or does not own the store.
  const auto if_current = [this](Job job) -> Job {
    return [this, job = std::move(job)](const std::stop_token& stop) {
      Status status = store_.journal().CheckLastStanding().ok() ? job(stop) : OkStatus();
      if (absl::IsUnavailable(status)) readiness_.NoteOutcome(status);
      return status;
    };
  };
  const auto start = [this](std::chrono::seconds period, const char* name, Job job) {
    jobs_.push_back(Every(period, name, std::move(job)));
  };

  const Job expire = if_current([this](const auto&) { return Expire(); });
  start(0s, "collection", [this, expire](const std::stop_token& stop) {
    store_.WaitForGarbage(1s, stop);
    return stop.stop_requested() ? OkStatus() : expire(stop);
  });
  start(1s, "clock", [this](const auto&) {
    Status watched = WatchClock(store_);
    if (absl::IsUnavailable(watched)) pauses_.NotePause();
    return watched;
  });
  start(1s, "trash", if_current([this](const auto&) { return MaintainTrash(store_); }));
  const auto retain = [this](const auto&) -> Status {
    TK_ASSIGN_OR_RETURN(const bool mine,
                        TakePeriodicJob(store_, "retention", kRetentionPeriod - 1s));
    return mine ? ApplyAllPolicies(store_) : OkStatus();
  };
  start(kRetentionPeriod, "retention", if_current(retain));
  const std::chrono::seconds scrub_every = store_.settings().scrub_every;
  start(std::clamp(scrub_every, 1s, 60s), "scrub",
        if_current(std::bind_front(&Server::Scrub, this)));
  start(scrub_every == 0s ? 3600s : std::min(scrub_every, 3600s), "journal",
        if_current([this](const auto&) { return ScrubJournal(); }));
  start(1s, "watchdog", [this](const auto&) {
    rpc_->CancelStalledCalls();
    return OkStatus();
  });
  start(1s, "probe", [this](const auto&) {
    readiness_.SetVerdict(Probe());
    AnnounceReadiness();
    return OkStatus();
  });
  start(1s, "readiness", [this](const auto&) {
    // Announce from a separate thread too, since the probe may hang.
    AnnounceReadiness();
    return OkStatus();
  });
}

Status Server::Probe() {
  const StatusOr<std::optional<Reconciled>> caught_up = KeepCurrent(store_);
  // Clients cannot renew their leases while the catalog is not current, so count that as a pause.
  if (!store_.journal().CheckLastStanding().ok()) pauses_.NotePause();
  TK_RETURN_IF_ERROR(caught_up.status());
  LogCatchingUp(caught_up->value_or(Reconciled()));
  TK_RETURN_IF_ERROR(RecordRevocations(store_, access_cache_));
  TK_RETURN_IF_ERROR(rpc_->CheckIsAccepting());
  return readiness_.Probe();
}

void Server::AnnounceReadiness() {
  const std::scoped_lock lock(announcing_);
  const Status verdict = readiness_.Verdict();
  if (verdict == std::exchange(announced_, verdict)) return;
  if (verdict.ok()) {
    spdlog::info("ready again");
  } else {
    spdlog::error("not ready: {}", MessageOf(verdict));
  }
  ready_ = verdict.ok();
  rpc_->SetReady(verdict.ok());
}

// Nobody can renew a lease while the catalog is unreachable or the server is paused. So no lease is
// expired until the server has run without either for a whole lease.
Status Server::Expire() {
  if (pauses_.RunningFor() < store_.settings().lease) return CollectUnderLease(store_);
  Status status = SettleCommits(store_, Settling::kExpired);
  status.Update(ExpireLeases(store_));
  return status;
}

Status Server::ScrubJournal() {
  // RefreshStanding also writes this server's claim, if that is missing.
  TK_RETURN_IF_ERROR(store_.journal().RefreshStanding().status());
  TK_ASSIGN_OR_RETURN(const std::vector<std::string> problems, store_.journal().Scrub());
  for (const std::string& problem : problems)
    spdlog::error("scrub: {}; it is written anew from the catalog", problem);
  return OkStatus();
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

}  // namespace tensorkeep::server
