#include "client/cli/command.h"
#include "client/cli/json.h"
#include "client/cli/removals.h"
#include "client/cli/table.h"
#include "core/base/quantity.h"

namespace tensorkeep::cli {
namespace {

Status RunRm(const Invocation& call) {
  v1::DeleteRequest request;
  request.set_name(call.Get("NAME"));
  request.set_whole_run(call.Has("--all"));
  request.set_purge(call.Has("--purge"));
  request.set_only_deleted(call.Has("--deleted"));
  if (request.only_deleted() && !request.purge())
    return UsageError(Invalid("--deleted goes with --purge"));
  request.set_dry_run(call.Has("--dry-run"));
  TK_ASSIGN_OR_RETURN(const v1::DeleteResponse deleted, call.client.Delete(request));
  if (call.json) {
    PrintJson(JsonObject()
                  .Add("names", deleted.names())
                  .Add("removed", ToJson(deleted.removed()))
                  .Add("freed_bytes", deleted.freed_bytes())
                  .Add("being_read", deleted.being_read())
                  .Add("dry_run", request.dry_run()));
    return OkStatus();
  }
  for (int i = 0; i < deleted.names_size(); ++i) {
    // A server without a trash gives only the names.
    const std::string tags = i < deleted.removed().checkpoints_size()
                                 ? FormatTags(deleted.removed().checkpoints(i))
                                 : "";
    Say("{} {}{}", request.dry_run() ? "would delete" : "deleted", deleted.names(i),
        tags.empty() ? "" : " (" + tags + ")");
  }
  Say("{} {}{}{}", request.dry_run() ? "would free" : "frees",
      FormatExactSize(deleted.freed_bytes()), request.purge() ? "" : " for new saves",
      deleted.being_read() ? ", once the readers have finished" : "");
  PrintHowToUndo(deleted.removed(), request.dry_run());
  return OkStatus();
}

}  // namespace

Command RmCommand() {
  return {
      "rm",
      "Move a checkpoint to the trash, which gives up its space when a save needs it",
      {{"NAME",
        "Needs a version, unless the run has only one checkpoint; or steps, as in RUN@FIRST..LAST"},
       {"--all", "Delete every checkpoint of the run"},
       {"--purge", "Delete for good, even if it is in the trash, and free the space now"},
       {"--deleted", "With --purge: take only what is in the trash already"},
       {"--dry-run", "Only say what would go, and what that would free"}},
      {"rm team/llama@1000", "rm team/llama@1000..5000 --dry-run", "rm team/llama@..900",
       "rm team/scratch --all --dry-run", "rm team/scratch --all --purge"},
      RunRm};
}

}  // namespace tensorkeep::cli
