#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <thread>

#include <CLI/CLI.hpp>
#include <spdlog/spdlog.h>

#include "core/base/secret.h"
#include "core/base/text.h"
#include "core/config/address.h"
#include "core/config/token_flags.h"
#include "core/wire/tuning.h"
#include "server/app/config.h"
#include "server/app/migrate_command.h"
#include "server/app/rebuild_command.h"
#include "server/app/server.h"
#include "server/rpc/log.h"

namespace tensorkeep::server {
namespace {

constexpr int kExitFailure = 1;
constexpr int kExitUsage = 2;
constexpr int kExitDamage = 6;

struct Arguments {
  std::string config_file;
  std::map<std::string, std::string> settings;
  bool until_eof = false;
  bool force = false;
  std::string from;
};

void Declare(CLI::App& app, Arguments& arguments) {
  app.set_version_flag("--version", "tensorkeep-server " TENSORKEEP_VERSION);
  app.add_option("--config", arguments.config_file,
                 "A TOML file with the settings below as its keys")
      ->type_name("FILE")
      ->envname("TENSORKEEP_SERVER_CONFIG");
  Config unused;
  for (const Setting& setting : unused.Describe()) {
    const auto keep = [&arguments, name = setting.name](const std::string& value) {
      arguments.settings[name] = value;
    };
    if (setting.takes.empty()) {
      app.add_flag("--" + setting.name, setting.help)->each(keep);
    } else {
      app.add_option_function<std::string>("--" + setting.name, keep, setting.help)
          ->type_name(setting.takes);
    }
  }
  app.add_flag("--until-eof", arguments.until_eof,
               "Stop when standard input ends, as it does when a parent that holds its pipe dies");
  app.require_subcommand(0, 1);
  app.add_subcommand("rebuild", "Make a lost or damaged catalog anew from the store")
      ->fallthrough()
      ->add_flag("--force", arguments.force,
                 "Even if the catalog is sound, or another owns the store");
  app.add_subcommand("adopt",
                     "Make this catalog the store's owner, bring it up to date, and stop the "
                     "servers of the last one")
      ->fallthrough();
  app.add_subcommand("migrate", "Copy a stopped server's folder into the configured store")
      ->fallthrough()
      ->add_option("--from", arguments.from, "That folder")
      ->type_name("DIR")
      ->required();
  app.add_subcommand("new-token", "Print an administrator's token, and the setting that admits it");
  app.footer(
      "Flags override variables, such as TENSORKEEP_SERVER_LOG_LEVEL, which override the file.\n\n"
      "Example:\n  tensorkeep-server --data /srv/tensorkeep --capacity 2TB");
}

void RaiseDescriptorLimit() {
  constexpr rlim_t kForAThousandWriters = 8192;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
  if (limit.rlim_max < kForAThousandWriters)
    spdlog::warn("only {} files may be open, and each client needs five; raise `ulimit -Hn`",
                 limit.rlim_max);
}

void WarnOfOldGrpc(const Config& config) {
  const std::optional<std::string> version = OutdatedGrpcVersion();
  if (!version || IsLoopback(config.rpc.listen)) return;
  spdlog::warn(
      "this server is built on gRPC {}, which lacks later fixes against denial of service; where "
      "strangers can reach it, use the x86-64 package, the wheel or the image",
      *version);
}

Status ServeUntilSignalled(const Config& config, bool until_eof) {
  // Block the signals before any thread starts, so that only sigwait sees them.
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  StartLogging(config.log_level, config.log_format);
  setenv("GRPC_VERBOSITY", "NONE", /*replace=*/0);
  wire::TuneProcessForGrpc();
  RaiseDescriptorLimit();
  WarnOfOldGrpc(config);

  TK_ASSIGN_OR_RETURN(Storage storage, Storage::Open(Os::Real(), config.places));
  TK_ASSIGN_OR_RETURN(const auto server, Server::Start(std::move(storage), config));
  spdlog::info("serving {} with{} TLS and with{} tokens; listening on {}", config.places.Describe(),
               config.rpc.tls.in_use() ? "" : "out", config.admin_token_sha256.empty() ? "out" : "",
               server->address());

  if (until_eof) {
    std::thread([] {
      for (char byte; read(STDIN_FILENO, &byte, 1) > 0;) {
      }
      kill(getpid(), SIGTERM);
    }).detach();
  }
  int signal = 0;
  sigwait(&signals, &signal);
  spdlog::info("stopping; running calls have {} s to finish", config.rpc.drain.count());
  return OkStatus();
}

int Fail(const Status& status, int code) {
  fmt::print(stderr, "tensorkeep-server: {}\n", Printable(MessageOf(status)));
  return code;
}

int Main(int argc, char** argv) {
  CLI::App app("Stores model checkpoints, and serves them in each client's byte order.",
               "tensorkeep-server");
  Arguments arguments;
  Declare(app, arguments);
  if (const Status refused = RefuseTokenFlags({argv, argv + argc}); !refused.ok())
    return Fail(refused, kExitUsage);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitUsage;
  }
  if (app.got_subcommand("new-token")) {
    const std::string secret = NewSecret();
    fmt::print(
        "# For the server:\nadmin-token-sha256 = \"{}\"\n# For the administrator's client:\ntoken "
        "= \"{}\"\n",
        HashOfSecret(secret), secret);
    return 0;
  }

  const bool serves = app.get_subcommands().empty();
  const StatusOr<Config> config = Config::Load(arguments.config_file, arguments.settings);
  const Status usable = config.ok() && serves ? config->CheckExposure() : config.status();
  if (!usable.ok()) return Fail(usable, kExitUsage);
  std::signal(SIGPIPE, SIG_IGN);
  umask(077);
  // Set the socket folder for a URL without a host. Debian's libpq defaults to this one, but
  // conda-forge's to /tmp.
  setenv("PGHOST", "/var/run/postgresql", /*replace=*/0);
  Status status;
  if (serves) status = ServeUntilSignalled(*config, arguments.until_eof);
  if (app.got_subcommand("rebuild"))
    status =
        RunRebuild(config->places, arguments.force ? RebuildMode::kForce : RebuildMode::kIfNeeded);
  if (app.got_subcommand("adopt")) status = RunRebuild(config->places, RebuildMode::kAdopt);
  if (app.got_subcommand("migrate")) status = RunMigrate(arguments.from, config->places);
  return status.ok() ? 0 : Fail(status, absl::IsDataLoss(status) ? kExitDamage : kExitFailure);
}

}  // namespace
}  // namespace tensorkeep::server

int main(int argc, char** argv) { return tensorkeep::server::Main(argc, argv); }
