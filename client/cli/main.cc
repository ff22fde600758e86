#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <thread>

#include <CLI/CLI.hpp>

#include "client/cli/command.h"
#include "client/cli/errors.h"
#include "client/cli/near_names.h"
#include "client/cli/table.h"
#include "core/base/quantity.h"
#include "core/base/text.h"
#include "core/config/token_flags.h"
#include "core/wire/tuning.h"

namespace tensorkeep::cli {
namespace {

constexpr int kExitBySignal = 128;

std::string BareName(const Parameter& parameter) {
  const size_t begin = parameter.name.find_first_not_of('[');
  return parameter.name.substr(begin, parameter.name.find_last_not_of("].") + 1 - begin);
}

void Declare(CLI::App& app, const Parameter& parameter) {
  const std::string name = BareName(parameter);
  const bool positional = !name.starts_with('-');
  if (!positional && parameter.value.empty()) {
    app.add_flag(name, parameter.help)->disable_flag_override();
    return;
  }
  CLI::Option* option =
      app.add_option(name)->description(parameter.help)->type_name(parameter.value);
  if (positional) option->required(!parameter.name.starts_with('['));
  if (parameter.value.find(' ') != std::string::npos) option->type_size(2);
  if (parameter.name.ends_with("...")) {
    option->take_all();
    if (positional) option->expected(1, -1)->allow_extra_args();
  }
}

void Declare(CLI::App& app, const Command& command) {
  CLI::App* subcommand = app.add_subcommand(command.name, command.summary)->group("Commands");
  for (const Parameter& parameter : command.parameters) Declare(*subcommand, parameter);
  std::string examples = "Examples:";
  for (const std::string& example : command.examples) examples += "\n  tensorkeep " + example;
  subcommand->footer(examples);
}

// Turns the first signal into a stop, so that the command can abort its upload or remove its
// partial file. A second signal, or ten seconds, ends the process.
class SignalWatcher {
 public:
  // Must be constructed before any other thread starts, so that all threads inherit the signal
  // mask.
  SignalWatcher() {
    sigset_t signals;
    sigemptyset(&signals);
    for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
      // A signal that is ignored, as under nohup, stays ignored.
      if (std::signal(signal, SIG_IGN) == SIG_IGN) continue;
      std::signal(signal, SIG_DFL);
      sigaddset(&signals, signal);
    }
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    std::thread([signals, stop = stop_, caught = caught_]() mutable {
      int signal = 0;
      sigwait(&signals, &signal);
      *caught = signal;
      stop.request_stop();
      const timespec patience = {.tv_sec = 10};
      sigtimedwait(&signals, nullptr, &patience);
      _exit(kExitBySignal + signal);
    }).detach();
  }

  std::stop_token stop() const { return stop_.get_token(); }
  int caught() const { return *caught_; }

 private:
  std::stop_source stop_;
  std::shared_ptr<std::atomic<int>> caught_ = std::make_shared<std::atomic<int>>(0);
};

struct GlobalFlags {
  std::string server;
  std::string config_file;
  bool json = false;
  std::string retry_for = "60s";
};

Status RunCommand(const Command& command, const CLI::App& parsed, const GlobalFlags& flags,
                  std::stop_token stop) {
  const StatusOr<std::chrono::seconds> retry_for = ParseDuration(flags.retry_for);
  if (!retry_for.ok()) return UsageError(Annotate(retry_for.status(), "--retry-for"));
  const ClientOptions options = {
      .server = flags.server, .retry_for = *retry_for, .config_file = flags.config_file};
  Invocation call = {.client = Client(options),
                     .json = flags.json,
                     .stop = std::move(stop),
                     .client_options = options};
  for (const Parameter& parameter : command.parameters) {
    const CLI::Option* option = parsed.get_option(BareName(parameter));
    if (option->count() > 0) call.arguments[BareName(parameter)] = option->results();
  }
  TK_RETURN_IF_ERROR(command.run(call));
  if (std::fflush(stdout) == 0 || errno == EPIPE) return OkStatus();
  return Invalid("cannot write the output: {}", std::generic_category().message(errno));
}

// Says what was probably meant by a word that the parser did not know, or else returns `error`.
std::string ExplainParseError(const CLI::App& app, const std::vector<Command>& commands,
                              const std::string& error) {
  const bool has_command = !app.get_subcommands().empty();
  std::vector<std::string> known;
  for (const Command& command : commands) {
    if (!has_command) known.push_back(command.name);
    if (!app.got_subcommand(command.name)) continue;
    for (const Parameter& parameter : command.parameters) known.push_back(BareName(parameter));
  }
  for (const std::string& word : app.remaining(/*recurse=*/true)) {
    if (word.starts_with("--") != has_command) continue;
    const std::string likely = LikelyWord(word, known);
    if (!likely.empty())
      return fmt::format("there is no {} {}; did you mean {}?", has_command ? "flag" : "command",
                         Quoted(word), likely);
    if (!has_command)
      return fmt::format("there is no command {}; see `tensorkeep --help`", Quoted(word));
  }
  return fmt::format("{}; see `tensorkeep {}--help`", error,
                     has_command ? app.get_subcommands()[0]->get_name() + " " : "");
}

int Main(int argc, char** argv) {
  CLI::App app(
      "Stores model checkpoints on a Tensorkeep server, and fetches them in any byte order.",
      "tensorkeep");
  GlobalFlags flags;
  app.set_version_flag("--version", "tensorkeep " TENSORKEEP_VERSION);
  app.add_option("--server", flags.server,
                 "Default: $TENSORKEEP_SERVER, the configuration's, or 127.0.0.1:7470")
      ->type_name("HOST:PORT");
  app.add_option("--config", flags.config_file,
                 "Default: $TENSORKEEP_CONFIG, or ~/.config/tensorkeep/client.toml")
      ->type_name("FILE");
  app.add_flag("--json", flags.json, "Print one line of JSON");
  app.add_option("--retry-for", flags.retry_for,
                 "How long to wait for a server that goes away mid-command")
      ->type_name("TIME")
      ->capture_default_str();
  app.fallthrough()->require_subcommand(0, 1);
  const std::vector<Command> commands = AllCommands();
  for (const Command& command : commands) Declare(app, command);
  app.footer(
      "A NAME is [PROJECT/]RUN[@VERSION], where a version is a step, a tag, id:HEX, latest or\n"
      "healthy.\n\n"
      "Examples:\n"
      "  tensorkeep estimate ./gpt2 team/gpt2\n"
      "  tensorkeep push ./gpt2 team/gpt2\n"
      "  tensorkeep pull team/gpt2@latest ./copy\n\n"
      "Exit codes: 1 bad input or other, 2 usage, 3 not found, 4 no space, 5 server unavailable,\n"
      "6 damaged data, 7 denied.");

  Status status = UsageError(Invalid("name a command; `tensorkeep --help` lists them"));
  if (const Status refused = RefuseTokenFlags({argv, argv + argc}); !refused.ok()) {
    PrintNote(MessageOf(refused));
    return ExitCodeOf(status);
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    PrintNote(ExplainParseError(app, commands, error.what()));
    return ExitCodeOf(status);
  }

  setenv("GRPC_VERBOSITY", "NONE", /*replace=*/0);
  std::signal(SIGPIPE, SIG_IGN);
  wire::TuneProcessForGrpc();
  const SignalWatcher signals;
  for (const Command& command : commands) {
    if (app.got_subcommand(command.name))
      status = RunCommand(command, *app.get_subcommand(command.name), flags, signals.stop());
  }
  if (!status.ok()) PrintNote(Explain(status));
  return !status.ok() && signals.caught() != 0 ? kExitBySignal + signals.caught()
                                               : ExitCodeOf(status);
}

}  // namespace
}  // namespace tensorkeep::cli

int main(int argc, char** argv) { return tensorkeep::cli::Main(argc, argv); }
