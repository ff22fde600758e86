#include "client/cli/command.h"
#include "client/cli/describe.h"
#include "client/cli/removals.h"
#include "client/cli/table.h"
#include "core/manifest/name.h"

namespace tensorkeep::cli {
namespace {

Status RunRollback(const Invocation& call) {
  TK_ASSIGN_OR_RETURN(const v1::RollbackResponse response, call.client.Rollback(call.Get("NAME")));
  if (call.json) {
    PrintJson(ToJson(response.checkpoint())
                  .Add("superseded_count", response.superseded_count())
                  .Add("aborted_count", response.aborted_count())
                  .Add("former_latest_id",
                       If(!response.former_latest_id().empty(), response.former_latest_id()))
                  .Add("removed", ToJson(response.removed())));
  } else {
    Say("{} is the latest; {} superseded, {} aborted", response.checkpoint().name(),
        Counted(response.superseded_count(), "checkpoint"),
        Counted(response.aborted_count(), "upload"));
    const std::string& former = response.former_latest_id();
    if (!former.empty() && former != response.checkpoint().id())
      Say("to undo: tensorkeep rollback {}", NameById(response.checkpoint().name(), former));
    PrintRemovals(response.removed());
  }
  return OkStatus();
}

}  // namespace

Command RollbackCommand() {
  return {"rollback",
          "Make an earlier checkpoint the latest, and free the later step numbers",
          {{"NAME", "The checkpoint to go back to; a superseded one undoes a rollback"}},
          {"rollback team/llama@healthy", "rollback team/llama@1000"},
          RunRollback};
}

}  // namespace tensorkeep::cli
