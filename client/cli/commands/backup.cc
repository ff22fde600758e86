#include "client/transfer/backup/backup.h"

#include "client/cli/command.h"
#include "client/cli/json.h"
#include "client/cli/table.h"
#include "core/base/quantity.h"

namespace tensorkeep::cli {
namespace {

Status RunBackup(const Invocation& call) {
  const std::string folder = call.Get("DIR");
  TK_ASSIGN_OR_RETURN(const BackupResult result,
                      BackUp(call.client.Until(call.stop), folder, call.Get("--base")));
  if (call.json) {
    PrintJson(JsonObject()
                  .Add("path", folder)
                  .Add("file_count", result.file_count)
                  .Add("received_bytes", result.received_bytes)
                  .Add("problems", result.problems));
  } else {
    for (const std::string& problem : result.problems) Say("DAMAGED  {}", problem);
    Say("backed up to {}: {}, {} received", folder, Counted(result.file_count, "file"),
        FormatSize(result.received_bytes));
  }
  if (result.problems.empty()) return OkStatus();
  return Damaged(
      "the store has {}, and the rest is copied; `verify` names the checkpoints, and `verify "
      "--repair-from` an earlier backup mends them",
      Counted(result.problems.size(), "damaged object"));
}

}  // namespace

Command BackupCommand() {
  return {
      "backup",
      "Copy the whole store, while it serves, into a folder that a server can be started on",
      {{"DIR", "A new or empty folder"},
       {"--base", "An earlier backup on the same disk; what is sound there is linked, not fetched",
        "DIR"}},
      {"backup /backup/monday", "backup /backup/tuesday --base /backup/monday"},
      RunBackup};
}

}  // namespace tensorkeep::cli
