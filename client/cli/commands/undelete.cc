#include "client/cli/command.h"
#include "client/cli/describe.h"
#include "client/cli/removals.h"
#include "client/cli/table.h"
#include "core/name.h"

namespace tensorkeep::cli {
namespace {

Status RunUndelete(const Invocation& call) {
  v1::UndeleteRequest request;
  request.set_name(call.Get("NAME"));
  request.set_whole_run(call.Has("--all"));
  request.set_overwrite(call.Has("--overwrite"));
  if (request.whole_run() && request.overwrite())
    return UsageError(Invalid("--overwrite is for one checkpoint, not --all"));
  TK_ASSIGN_OR_RETURN(const v1::UndeleteResponse response, call.client.Undelete(request));
  if (call.json) {
    std::vector<JsonObject> checkpoints;
    for (const v1::CheckpointInfo& info : response.checkpoints())
      checkpoints.push_back(ToJson(info));
    PrintJson(JsonObject()
                  .Add("checkpoints", checkpoints)
                  .Add("tags_left", response.tags_left())
                  .Add("removed", ToJson(response.removed())));
    return OkStatus();
  }
  for (const v1::CheckpointInfo& info : response.checkpoints()) {
    Say("undeleted {}{}{}", info.name(),
        info.tags().empty() ? "" : " (tagged " + FormatTags(info) + ")",
        info.superseded() ? ", which is superseded; reach it as " + NameById(info.name(), info.id())
                          : "");
  }
  for (const std::string& tag : response.tags_left())
    Say("the tag {} stays with the checkpoint that has it now", tag);
  PrintRemovals(response.removed());
  return OkStatus();
}

}  // namespace

Command UndeleteCommand() {
  return {"undelete",
          "Bring a checkpoint back from the trash, with its labels",
          {{"NAME", "As `ls --deleted` has it; of several at one step, the last removed"},
           {"--all", "Bring back all that the trash has of the run"},
           {"--overwrite", "Take back its step and its tags, if others have them now"}},
          {"undelete team/llama@1000", "undelete team/llama --all"},
          RunUndelete};
}

}  // namespace tensorkeep::cli
