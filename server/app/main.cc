#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <thread>

#include <CLI/CLI.hpp>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include "core/quantity.h"
#include "core/text.h"
#include "server/app/rebuild_command.h"
#include "server/app/server.h"

namespace tensorkeep::server {
namespace {

constexpr int kExitFailure = 1;
constexpr int kExitUsage = 2;
constexpr int kExitDamage = 6;

struct ServerFlags {
  std::string data;
  RpcOptions rpc;
  std::optional<std::string> capacity;
  std::string lease = "5m";
  std::string segment_size = "64MiB";
  std::string scrub_every = "7d";
  std::string scrub_rate = "50MB";
  std::string log_level = "info";
  bool until_eof = false;
  bool force = false;
};

void DeclareFlags(CLI::App& app, ServerFlags& flags) {
  app.set_version_flag("--version", "tensorkeep-server " TENSORKEEP_VERSION);
  app.add_option("--data", flags.data, "The folder that holds the store; made if it is missing")
      ->type_name("DIR")
      ->required();
  app.add_option("--listen", flags.rpc.listen, "Where to serve; port 0 takes any")
      ->type_name("HOST:PORT")
      ->capture_default_str();
  app.add_option("--capacity", flags.capacity,
                 "The most to store; by default, all that the disk has free")
      ->type_name("SIZE");
  app.add_option("--lease", flags.lease,
                 "How long a silent client keeps its upload, or its hold on a checkpoint")
      ->type_name("TIME")
      ->capture_default_str();
  app.add_option("--segment-size", flags.segment_size, "What is synced, and sent again, at a time")
      ->type_name("SIZE")
      ->capture_default_str();
  app.add_option("--scrub-every", flags.scrub_every,
                 "How often each checkpoint is verified; 0 for never")
      ->type_name("TIME")
      ->capture_default_str();
  app.add_option("--scrub-rate", flags.scrub_rate, "The most that the scrub reads in a second")
      ->type_name("SIZE")
      ->capture_default_str();
  app.add_option("--log-level", flags.log_level)
      ->check(CLI::IsMember({"debug", "info", "warn", "error"}))
      ->capture_default_str();
  app.add_flag("--until-eof", flags.until_eof,
               "Stop when standard input ends, as it does when a parent that holds its pipe dies");
  app.add_subcommand("rebuild", "Make a new catalog from the stored objects, in place of serving")
      ->fallthrough()
      ->add_flag("--force", flags.force, "Even if the catalog is sound");
  app.footer("Example:\n  tensorkeep-server --data /srv/tensorkeep --capacity 2TB");
}

StatusOr<Settings> SettingsOf(const ServerFlags& flags) {
  Settings settings;
  if (flags.capacity) {
    TK_ASSIGN_OR_RETURN(settings.capacity_bytes, ParseSize(*flags.capacity));
  }
  TK_ASSIGN_OR_RETURN(settings.lease, ParseDuration(flags.lease));
  if (settings.lease.count() == 0) return Invalid("the lease must be at least 1s");
  TK_ASSIGN_OR_RETURN(settings.segment_bytes, ParseSize(flags.segment_size));
  if (settings.segment_bytes < kMiB || settings.segment_bytes > kMaxSegmentBytes)
    return Invalid("the segment size must be from 1MiB to 64MiB");
  TK_ASSIGN_OR_RETURN(settings.scrub_every, ParseDuration(flags.scrub_every));
  TK_ASSIGN_OR_RETURN(settings.scrub_bytes_per_second, ParseSize(flags.scrub_rate));
  return settings;
}

// gRPC's listener never recovers from running out of descriptors.
void RaiseDescriptorLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

Status ServeUntilSignalled(const ServerFlags& flags, const Settings& settings) {
  // Blocked before any thread starts, so that only sigwait sees them.
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);

  TK_ASSIGN_OR_RETURN(DataFolder folder, DataFolder::Open(Os::Real(), flags.data));
  TK_ASSIGN_OR_RETURN(const auto server, Server::Start(std::move(folder), settings, flags.rpc));
  spdlog::info("serving {}; listening on {}", Printable(flags.data), server->address());

  if (flags.until_eof) {
    std::thread([] {
      for (char byte; read(STDIN_FILENO, &byte, 1) > 0;) {
      }
      kill(getpid(), SIGTERM);
    }).detach();
  }
  int signal = 0;
  sigwait(&signals, &signal);
  spdlog::info("stopping");
  return OkStatus();
}

int Main(int argc, char** argv) {
  CLI::App app("Stores model checkpoints, and serves them in each client's byte order.",
               "tensorkeep-server");
  ServerFlags flags;
  DeclareFlags(app, flags);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitUsage;
  }

  spdlog::set_default_logger(spdlog::stderr_color_mt("tensorkeep"));
  spdlog::set_pattern("%Y-%m-%dT%H:%M:%S.%eZ %^%l%$ %v", spdlog::pattern_time_type::utc);
  spdlog::set_level(spdlog::level::from_str(flags.log_level));
  setenv("GRPC_VERBOSITY", "NONE", /*replace=*/0);
  KeepFreedMemory();
  RaiseDescriptorLimit();

  const StatusOr<Settings> settings = SettingsOf(flags);
  Status status = settings.status();
  if (status.ok()) {
    status = app.got_subcommand("rebuild") ? RunRebuild(flags.data, flags.force)
                                           : ServeUntilSignalled(flags, *settings);
  }
  if (status.ok()) return 0;
  fmt::print(stderr, "tensorkeep-server: {}\n", Printable(MessageOf(status)));
  if (absl::IsDataLoss(status)) return kExitDamage;
  return settings.ok() ? kExitFailure : kExitUsage;
}

}  // namespace
}  // namespace tensorkeep::server

int main(int argc, char** argv) { return tensorkeep::server::Main(argc, argv); }
