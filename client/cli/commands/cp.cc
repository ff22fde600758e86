#include "client/cli/command.h"
#include "client/cli/save_flags.h"
#include "client/lib/rpc/config.h"

namespace tensorkeep::cli {
namespace {

Status RunCp(const Invocation& call) {
  TK_ASSIGN_OR_RETURN(SaveOptions options, SaveOptionsOf(call));
  TK_ASSIGN_OR_RETURN(const std::unique_ptr<Checkpoint> from,
                      call.client.Open(call.Get("FROM"), call.stop));
  Client to = call.client;
  if (const std::string server = call.Get("--to-server"); !server.empty()) {
    TK_ASSIGN_OR_RETURN(const Credentials credentials,
                        CredentialsInFile(call.client_options.config_file, server));
    to = Client({.server = server, .credentials = credentials});
  }
  return SaveAndReport(call, "copied to", std::move(options), [&](const SaveOptions& watched) {
    return to.Copy(*from, call.Get("TO"), watched);
  });
}

}  // namespace

Command CpCommand() {
  return {"cp",
          "Copy a checkpoint, with its metrics and notes, to another run, project or server",
          WithSaveFlags({{"FROM", "The checkpoint to copy"},
                         {"TO", "Without a step, the run's next, or in an empty run that of FROM"},
                         {"--to-server", "Where TO is, if not on the same server", "HOST:PORT"}}),
          {"cp team/llama@healthy release/llama@v1",
           "cp team/llama@2000 team/llama@2000 --to-server archive:7470 --compress"},
          RunCp};
}

}  // namespace tensorkeep::cli
